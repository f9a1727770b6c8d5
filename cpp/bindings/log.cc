#include "bindings/bindings.h"

namespace ortgen::bindings {

void bind_log(py::module_&) {}

}  // namespace ortgen::bindings
