// What a session is made from, as plain data.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace ortgen {

using StringMap = std::map<std::string, std::string>;

struct Provider {
  std::string name;  // ONNX Runtime's, less "ExecutionProvider": "CUDA", "Dml", "WebGpu".
  StringMap options;
  StringMap hardware;  // Narrows a plugin's devices: hardware_device_type, hardware_device_id, hardware_vendor_id.
};

struct SessionSettings {
  int threads = 1;                  // Intra-op.
  std::vector<Provider> providers;  // In order of preference. Empty for the CPU.
  StringMap options;                // The other session_options of genai_config.json, as text.
};

// The spans are read only while the session is being made.
struct GraphSource {
  std::string path;                  // The .onnx file. External data is found beside it.
  std::span<const std::byte> bytes;  // If not empty, read in place of that file.
  std::map<std::string, std::span<const std::byte>> external_files;  // External data that is in memory.
};

}  // namespace ortgen
