#include <pybind11/pybind11.h>

PYBIND11_MODULE(_core, module) { module.doc() = "ortgen's C++ core. Import from ortgen instead."; }
