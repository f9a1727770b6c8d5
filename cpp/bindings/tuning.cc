#include "bindings/bindings.h"

namespace ortgen::bindings {

void bind_tuning(py::module_&) {}

}  // namespace ortgen::bindings
