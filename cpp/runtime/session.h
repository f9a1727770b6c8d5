// One loaded graph, with what it declares and the device that it computes on.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device.h"
#include "runtime/ort.h"
#include "runtime/session_settings.h"
#include "runtime/tensor.h"

namespace ortgen {

class Session {
 public:
  // `customise` sees the options last, to register operators for instance.
  Session(const GraphSource& source, const SessionSettings& settings,
          const std::function<void(Ort::SessionOptions&)>& customise = {});
  ~Session();

  // Throws in a forked process, if the session needs threads or a device that stayed with the parent.
  Ort::Session& ort();
  const std::shared_ptr<Device>& device() const { return device_; }
  // The first provider's name, or "CPU".
  const std::string& provider() const { return provider_; }
  // Whether the provider records and replays runs, so that each needs a gpu_graph_id.
  bool captures_graphs() const { return captures_graphs_; }

  // The types of the nodes that a provider left to the CPU.
  std::set<std::string> operators_left_to_cpu() const;

  // The inputs that must be fed.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  // The inputs that have a default, such as LoRA weights.
  const std::vector<TensorInfo>& optional_inputs() const { return optional_inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  // Null if there is none of that name. Optional inputs are found too.
  const TensorInfo* find_input(std::string_view name) const;
  const TensorInfo* find_output(std::string_view name) const;

 private:
  std::shared_ptr<void> libraries_;
  std::shared_ptr<Device> device_;
  Ort::Session session_{nullptr};
  std::string provider_;
  bool captures_graphs_;
  bool survives_fork_;
  uint32_t process_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> optional_inputs_;
  std::vector<TensorInfo> outputs_;
};

// A tensor over memory that it does not own.
Ort::Value tensor_view(const Device& device, DevicePointer pointer, std::span<const int64_t> shape);
Ort::Value tensor_view(const HostTensor& tensor);
bool is_on_host(const Ort::Value& value);
// A copy of a tensor that is on the host or on `device`.
HostTensor copy_to_host(const Ort::Value& value, Device& device);

}  // namespace ortgen
