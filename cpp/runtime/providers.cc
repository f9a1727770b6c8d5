#include "runtime/providers.h"

#include <algorithm>
#include <atomic>
#include <string_view>
#include <unordered_map>

#include "os/os.h"
#include "runtime/errors.h"
#include "runtime/ort.h"

namespace ortgen {
namespace {

constexpr std::string_view kSuffix = "ExecutionProvider";

std::atomic<size_t> library_holders = 0;

std::string short_name(std::string name) {
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  return name;
}

const char* capture_option(const Provider& provider) {
  if (provider.name == "CUDA") return "enable_cuda_graph";
  if (provider.name == "WebGpu") return "enableGraphCapture";
  if (provider.name == "Dml") return "enable_graph_capture";
  return nullptr;
}

bool passes_filter(const Ort::ConstHardwareDevice& device, const StringMap& filter) {
  const OrtHardwareDeviceType type = device.Type();
  const StringMap facts = {
      {"hardware_device_type", type == OrtHardwareDeviceType_CPU   ? "CPU"
                               : type == OrtHardwareDeviceType_GPU ? "GPU"
                                                                   : "NPU"},
      {"hardware_device_id", std::to_string(device.DeviceId())},
      {"hardware_vendor_id", std::to_string(device.VendorId())},
  };
  return std::ranges::includes(facts, filter);
}

std::vector<Ort::ConstEpDevice> devices_of(const Provider& provider) {
  std::vector<Ort::ConstEpDevice> devices = ort_env().GetEpDevices();
  std::erase_if(devices, [&](const Ort::ConstEpDevice& device) {
    return short_name(device.EpName()) != provider.name || !passes_filter(device.Device(), provider.hardware);
  });
  return devices;
}

Ort::ConstEpDevice choose_device(const Provider& provider) {
  const std::vector<Ort::ConstEpDevice> devices = devices_of(provider);
  const std::string wanted = device_id(provider);
  for (size_t i = 0; i < devices.size(); ++i) {
    if (std::to_string(i) == wanted) return devices[i];
  }
  throw ModelError("device ", wanted, " of the ", provider.name, " provider was asked for, but it has ", devices.size(),
                   provider.hardware.empty() ? " devices" : " devices that pass the hardware filter");
}

bool is_built_in(const Provider& provider) {
  return std::ranges::count(Ort::GetAvailableProviders(), concat(provider.name, kSuffix)) > 0;
}

}  // namespace

std::vector<std::string> provider_names() {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (!std::ranges::count(names, short_name(name))) names.push_back(short_name(name));
  };
  for (const Ort::ConstEpDevice& device : ort_env().GetEpDevices()) add(device.EpName());
  for (const std::string& name : Ort::GetAvailableProviders()) add(name);
  return names;
}

void append_provider(Ort::SessionOptions& options, const Provider& provider) {
  const std::unordered_map<std::string, std::string> values(provider.options.begin(), provider.options.end());
  if (!is_built_in(provider) || !provider.hardware.empty()) {
    options.AppendExecutionProvider_V2(ort_env(), {choose_device(provider)}, values);
  } else if (provider.name == "CUDA") {
    Ort::CUDAProviderOptions cuda;
    if (!values.empty()) cuda.Update(values);
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  } else {
    options.AppendExecutionProvider(concat(provider.name, kSuffix), values);
  }
  // DirectML supports no memory patterns.
  if (provider.name == "Dml") options.DisableMemPattern();
}

void register_provider_library(const std::string& name, const std::string& path) {
  ort_env().RegisterExecutionProviderLibrary(name.c_str(), os::native_path(path));
}

std::shared_ptr<void> hold_provider_libraries() {
  ++library_holders;
  return {nullptr, [](void*) { --library_holders; }};
}

void unregister_provider_library(const std::string& name) {
  if (library_holders > 0) {
    throw ArgumentError("cannot unregister '", name, "' while a model on a device, or one of its arrays, is alive");
  }
  ort_env().UnregisterExecutionProviderLibrary(name.c_str());
}

std::string device_id(const Provider& provider) {
  const auto option = provider.options.find("device_id");
  return option == provider.options.end() ? "0" : option->second;
}

bool captures_graphs(const Provider& provider) {
  const char* option = capture_option(provider);
  if (!option || !provider.options.contains(option)) return false;
  const std::string& value = provider.options.at(option);
  return value == "1" || value == "true" || value == "True";
}

Provider with_graph_capture(Provider provider, bool on) {
  if (const char* option = capture_option(provider)) {
    provider.options.erase(option);
    if (on) provider.options[option] = provider.name == "Dml" ? "true" : "1";
  }
  return provider;
}

}  // namespace ortgen
