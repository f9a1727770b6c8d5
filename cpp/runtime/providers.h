// Execution providers: which are there, and adding one to a session.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/session_settings.h"

namespace Ort {
struct SessionOptions;
}

namespace ortgen {

// Those built into the loaded ONNX Runtime, and the registered plugins that found a device. Named as Provider::name is.
std::vector<std::string> provider_names();
void append_provider(Ort::SessionOptions& options, const Provider& provider);
void register_provider_library(const std::string& name, const std::string& path);
// Whatever uses a provider other than the CPU's keeps this, as unloading a library under it would crash.
std::shared_ptr<void> hold_provider_libraries();
// Throws while they are held.
void unregister_provider_library(const std::string& name);

// Which of the provider's devices its options name: "0" unless they say.
std::string device_id(const Provider& provider);

// Whether the provider's options turn graph capture on.
bool captures_graphs(const Provider& provider);
// The same provider with graph capture on or off. Unchanged if it has no such option.
Provider with_graph_capture(Provider provider, bool on);

}  // namespace ortgen
