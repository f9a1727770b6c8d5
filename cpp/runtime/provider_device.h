// A provider's memory as a Device.
#pragma once

#include <memory>

#include "runtime/device.h"
#include "runtime/session_settings.h"

namespace ortgen {

// Throws if the provider cannot run a graph. Caches stay in the memory of CUDA, DirectML and WebGPU; any other provider
// is handed host memory.
std::shared_ptr<Device> open_device(const Provider& provider);

}  // namespace ortgen
