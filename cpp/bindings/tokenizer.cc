#include "bindings/bindings.h"

namespace ortgen::bindings {

void bind_tokenizer(py::module_&) {}

}  // namespace ortgen::bindings
