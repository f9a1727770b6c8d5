// ONNX Runtime, loaded at run time. Include this in place of its own headers.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <string>

namespace ortgen {

// Loads the library once; later calls do nothing. No Ort:: object may be made before this.
void load_ort(const std::string& library_path);
// Throws if load_ort has not succeeded.
Ort::Env& ort_env();
std::string ort_version();

}  // namespace ortgen
