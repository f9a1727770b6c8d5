// One function per area of the extension module.
#pragma once

#include <pybind11/pybind11.h>

namespace ortgen::bindings {

namespace py = pybind11;

void bind_exceptions(py::module_& module);
void bind_log(py::module_& module);
void bind_devices(py::module_& module);
void bind_tuning(py::module_& module);
void bind_whisper_parts(py::module_& module);
void bind_model(py::module_& module);
void bind_whisper_clip(py::module_& module);
void bind_decoder(py::module_& module);
void bind_text_encoder(py::module_& module);
void bind_tokenizer(py::module_& module);
void bind_generator_params(py::module_& module);
void bind_generator(py::module_& module);
void bind_engine(py::module_& module);

}  // namespace ortgen::bindings
