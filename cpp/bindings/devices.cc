#include "bindings/bindings.h"

namespace ortgen::bindings {

void bind_devices(py::module_&) {}

}  // namespace ortgen::bindings
