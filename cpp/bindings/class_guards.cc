// Two ways in which pybind11's classes crash the interpreter, closed for all of them at once.
#include <algorithm>

#include "bindings/bindings.h"
#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

// pybind11 asks for raw memory to stand in for an object whose __init__ never finished, and runs the method on that.
// A debugger meets such objects when it shows the frame of a constructor that raised.
void* refuse_blank_object(size_t) { throw ArgumentError("this object cannot be used: its __init__ has not finished"); }

// Pickle's protocols 0 and 1 instantiate pybind11's base class, which aborts. Protocol 2 raises TypeError.
py::object reduce(py::handle self, py::handle protocol) {
  return py::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type))
      .attr("__reduce_ex__")(self, std::max(protocol.cast<int>(), 2));
}

}  // namespace

void guard_classes(py::module_& module) {
  for (const auto& [name, value] : module.attr("__dict__").cast<py::dict>()) {
    if (!PyType_Check(value.ptr())) continue;
    py::detail::get_type_info(reinterpret_cast<PyTypeObject*>(value.ptr()))->operator_new = refuse_blank_object;
    py::setattr(value, "__reduce_ex__", py::cpp_function(reduce, py::name("__reduce_ex__"), py::is_method(value)));
  }
}

}  // namespace ortgen::bindings
