// Raises the core's exceptions as their namesakes in ortgen/_errors.py.
#include <onnxruntime_cxx_api.h>

#include <cstring>

#include "bindings/bindings.h"
#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

// Never released: a translator may run while the interpreter shuts down.
py::handle errors_module;

void raise(const char* class_name, const char* message) {
  // A message may quote bytes from a damaged file.
  const auto text = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(message, static_cast<py::ssize_t>(std::strlen(message)), "replace"));
  if (text) py::set_error(errors_module.attr(class_name), text);
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const PositionError& error) {
    raise("PositionError", error.what());
  } catch (const ModelError& error) {
    raise("ModelError", error.what());
  } catch (const ArgumentError& error) {
    raise("ArgumentError", error.what());
  } catch (const Ort::Exception& error) {
    raise("OrtException", error.what());
  }
}

}  // namespace

void bind_exceptions(py::module_&) {
  errors_module = py::module_::import("ortgen._errors").release();
  py::register_local_exception_translator(translate);
}

}  // namespace ortgen::bindings
