#include "bindings/bindings.h"

namespace ortgen::bindings {

void bind_model(py::module_&) {}

}  // namespace ortgen::bindings
