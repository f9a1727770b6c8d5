// One function per area of the extension module. Bind a method that has no arguments through a lambda: given a pointer
// to such a member, pybind11 takes None for `self` and calls it on null.
#pragma once

#include <pybind11/pybind11.h>

#include <filesystem>
#include <string>

namespace ortgen::bindings {

namespace py = pybind11;

// A path as the core holds it (see os/os.h).
inline std::string encoded(const std::filesystem::path& path) {
  const std::u8string bytes = path.u8string();
  return {bytes.begin(), bytes.end()};
}

void bind_exceptions(py::module_& module);
void bind_log(py::module_& module);
void bind_devices(py::module_& module);
void bind_tuning(py::module_& module);
void bind_model(py::module_& module);
void bind_images(py::module_& module);
void bind_text_encoder(py::module_& module);
void bind_tokenizer(py::module_& module);
void bind_logits_processors(py::module_& module);
void bind_generator_params(py::module_& module);
void bind_generator(py::module_& module);
void bind_engine(py::module_& module);
void bind_scoring(py::module_& module);
void bind_testing(py::module_& module);

// Binds a class that users get hold of as it is. Only the core makes its objects: one that Python made or unpickled
// would be blank, and pybind11 would run methods on it all the same. The other classes stay behind Python wrappers.
template <class T>
py::class_<T> sealed_class(py::module_& module, const char* name, const char* doc) {
  const py::custom_type_setup seal(
      [](PyHeapTypeObject* type) { type->ht_type.tp_flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION; });
  py::class_<T> bound(module, name, doc, py::is_final(), seal);
  bound.def("__reduce__",
            [name](const T&) -> py::object { throw py::type_error(std::string("cannot pickle ") + name); });
  return bound;
}

}  // namespace ortgen::bindings
