#include "runtime/session.h"

#include <charconv>

#include "os/os.h"
#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/provider_device.h"
#include "runtime/providers.h"

namespace ortgen {
namespace {

int parse_integer(const std::string& key, const std::string& text, int low, int high) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < low || value > high) {
    throw ModelError("session option ", key, " is ", text, ", but must be an integer from ", low, " to ", high);
  }
  return value;
}

bool parse_flag(const std::string& key, const std::string& text) {
  if (text == "true" || text == "1") return true;
  if (text == "false" || text == "0") return false;
  throw ModelError("session option ", key, " is ", text, ", but must be true or false");
}

GraphOptimizationLevel parse_level(const std::string& text) {
  if (text == "ORT_DISABLE_ALL") return ORT_DISABLE_ALL;
  if (text == "ORT_ENABLE_BASIC") return ORT_ENABLE_BASIC;
  if (text == "ORT_ENABLE_EXTENDED") return ORT_ENABLE_EXTENDED;
  if (text == "ORT_ENABLE_ALL") return ORT_ENABLE_ALL;
  throw ModelError("session option graph_optimization_level is ", text,
                   ", but must be ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED or ORT_ENABLE_ALL");
}

void apply_option(Ort::SessionOptions& options, const std::string& key, const std::string& value) {
  if (key == "inter_op_num_threads") {
    options.SetInterOpNumThreads(parse_integer(key, value, 0, 1024));
  } else if (key == "enable_cpu_mem_arena") {
    parse_flag(key, value) ? options.EnableCpuMemArena() : options.DisableCpuMemArena();
  } else if (key == "enable_mem_pattern") {
    parse_flag(key, value) ? options.EnableMemPattern() : options.DisableMemPattern();
  } else if (key == "log_id") {
    options.SetLogId(value.c_str());
  } else if (key == "log_severity_level") {
    options.SetLogSeverityLevel(parse_integer(key, value, 0, 4));
  } else if (key == "log_verbosity_level") {
    Ort::ThrowOnError(Ort::GetApi().SetSessionLogVerbosityLevel(options, parse_integer(key, value, 0, 1024)));
  } else if (key == "enable_profiling") {
    options.EnableProfiling(os::native_path(value).c_str());
  } else if (key == "graph_optimization_level") {
    options.SetGraphOptimizationLevel(parse_level(value));
  } else if (key == "custom_ops_library") {
    options.RegisterCustomOpsLibrary(os::native_path(value).c_str());
  } else {
    options.AddConfigEntry(key.c_str(), value.c_str());
  }
}

Ort::SessionOptions make_options(const SessionSettings& settings) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(settings.threads);
  // A pattern is kept for every distinct set of input shapes, and the mask's shape changes with every token.
  options.DisableMemPattern();
  options.SetLogSeverityLevel(log_enabled(LogOption::kOrtLib) ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_FATAL);
  for (const auto& [key, value] : settings.options) apply_option(options, key, value);
  for (const Provider& provider : settings.providers) append_provider(options, provider);
  if (!settings.providers.empty()) options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
  return options;
}

Ort::Session open_session(const GraphSource& source, Ort::SessionOptions& options) {
  for (const auto& [name, bytes] : source.external_files) {
    // ONNX Runtime copies the bytes and does not write to them.
    char* data = const_cast<char*>(reinterpret_cast<const char*>(bytes.data()));
    options.AddExternalInitializersFromFilesInMemory({os::native_path(name)}, {data}, {bytes.size()});
  }
  if (source.bytes.empty()) return Ort::Session(ort_env(), os::native_path(source.path).c_str(), options);
  const std::string folder = os::folder_of(source.path);
  options.AddConfigEntry("session.model_external_initializers_file_folder_path", folder.c_str());
  return Ort::Session(ort_env(), source.bytes.data(), source.bytes.size(), options);
}

TensorInfo describe(std::string name, const Ort::TypeInfo& type) {
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return {std::move(name)};
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  return {std::move(name), static_cast<ElementType>(tensor.GetElementType()), tensor.GetShape()};
}

const TensorInfo* find(const std::vector<TensorInfo>& tensors, std::string_view name) {
  for (const TensorInfo& tensor : tensors) {
    if (tensor.name == name) return &tensor;
  }
  return nullptr;
}

}  // namespace

Session::Session(const GraphSource& source, const SessionSettings& settings,
                 const std::function<void(Ort::SessionOptions&)>& customise)
    : libraries_(settings.providers.empty() ? nullptr : hold_provider_libraries()),
      device_(settings.providers.empty() ? host_device() : open_device(settings.providers.front())),
      provider_(settings.providers.empty() ? "CPU" : settings.providers.front().name),
      captures_graphs_(!settings.providers.empty() && ortgen::captures_graphs(settings.providers.front())),
      survives_fork_(settings.providers.empty() && settings.threads == 1),
      process_(os::process_id()) {
  ort_env();
  Ort::SessionOptions options = make_options(settings);
  if (customise) customise(options);
  device_->execute([&] { session_ = open_session(source, options); });

  for (std::string& name : session_.GetInputNames()) {
    inputs_.push_back(describe(std::move(name), session_.GetInputTypeInfo(inputs_.size())));
  }
  for (std::string& name : session_.GetOverridableInitializerNames()) {
    optional_inputs_.push_back(
        describe(std::move(name), session_.GetOverridableInitializerTypeInfo(optional_inputs_.size())));
  }
  for (std::string& name : session_.GetOutputNames()) {
    outputs_.push_back(describe(std::move(name), session_.GetOutputTypeInfo(outputs_.size())));
  }
}

Session::~Session() {
  // In a forked process, destroying it would wait for threads that are not there.
  if (!survives_fork_ && os::process_id() != process_) session_.release();
  device_->execute([&] { session_ = Ort::Session(nullptr); });
}

Ort::Session& Session::ort() {
  if (!survives_fork_ && os::process_id() != process_) {
    throw ArgumentError(
        "this model was loaded before a fork, and its threads stayed with the parent: load it in the "
        "child process, or use the spawn start method");
  }
  return session_;
}

std::set<std::string> Session::operators_left_to_cpu() const {
  std::set<std::string> types;
  if (provider_ == "CPU") return types;
  for (const auto& part : session_.GetEpGraphAssignmentInfo()) {
    if (part.GetEpName() != "CPUExecutionProvider") continue;
    for (const auto& node : part.GetNodes()) types.insert(node.GetOperatorType());
  }
  return types;
}

const TensorInfo* Session::find_input(std::string_view name) const {
  const TensorInfo* required = find(inputs_, name);
  return required ? required : find(optional_inputs_, name);
}

const TensorInfo* Session::find_output(std::string_view name) const { return find(outputs_, name); }

Ort::Value tensor_view(const Device& device, DevicePointer pointer, std::span<const int64_t> shape) {
  return Ort::Value::CreateTensor(device.memory_info(), pointer.data, element_count(shape) * element_size(pointer.type),
                                  shape.data(), shape.size(), static_cast<ONNXTensorElementDataType>(pointer.type));
}

Ort::Value tensor_view(const HostTensor& tensor) {
  return tensor_view(*host_device(), {const_cast<std::byte*>(tensor.bytes.data()), tensor.type}, tensor.shape);
}

bool is_on_host(const Ort::Value& value) {
  return value.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_CPU;
}

HostTensor copy_to_host(const Ort::Value& value, Device& device) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  HostTensor copy = HostTensor::zeros(static_cast<ElementType>(info.GetElementType()), info.GetShape());
  Device& owner = is_on_host(value) ? *host_device() : device;
  owner.download({const_cast<void*>(value.GetTensorRawData()), copy.type}, copy.bytes.data(), info.GetElementCount());
  return copy;
}

}  // namespace ortgen
