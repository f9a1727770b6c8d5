// One function per area of the extension module. Bind a method that has no arguments through a lambda: given a pointer
// to such a member, pybind11 takes None for `self` and calls it on null.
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
void bind_scoring(py::module_& module);

// Makes the misuses of a class that would crash in pybind11 raise instead. Call it after binding them all.
void guard_classes(py::module_& module);

}  // namespace ortgen::bindings
