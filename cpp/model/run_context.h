// What one generator adds to each forward pass, and what it can ask about the last one.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace Ort {
struct RunOptions;
}

namespace ortgen {

class Adapters;
class Conditioning;
class Model;
struct Adapter;
struct CrossWeights;

// Used by one thread at a time, but for set_terminated. It must not outlive its model.
class RunContext {
 public:
  explicit RunContext(const Model& model);
  ~RunContext();

  // While set, forward passes throw, including one that is under way.
  void set_terminated(bool terminated);
  void check_running() const;
  // "terminate_session", to "0" or "1", or one of ONNX Runtime's run options. Throws ArgumentError for anything else.
  void set_runtime_option(const std::string& key, const std::string& value);

  // Feeds this to every later pass. Throws ArgumentError if the graph has no such input, or ortgen feeds it itself.
  void set_input(const std::string& name, HostTensor tensor);
  const std::map<std::string, HostTensor>& inputs() const { return inputs_; }
  // An output of the last pass other than the logits and the cache, if there is one of that name.
  std::optional<HostTensor> output(const std::string& name) const;

  // Returns whether anything changed. If so, what was cached before is stale: truncate to 0 and feed it again.
  bool activate_adapter(const Adapters& adapters, const std::string& name);
  bool has_adapters() const { return !adapters_.empty(); }
  // What sequences must be made with, if the active adapter is one for our kernels; else null.
  std::shared_ptr<const Conditioning> adapter_conditioning() const;

  // Asks for decode steps with fixed shapes and buffers, which a GPU can record and replay. No effect on the CPU.
  void use_graph_capture(size_t max_batch_size) { capture_batch_size_ = max_batch_size; }
  size_t capture_batch_size() const { return capture_batch_size_; }

  // Has passes of one sequence fill in `weights`, which must outlive them. Only our kernels' cross-attention does.
  void record_cross_weights(CrossWeights* weights) { cross_weights_ = weights; }
  CrossWeights* cross_weights() const { return cross_weights_; }

  // For decoders.
  Ort::RunOptions& run_options() { return *run_options_; }
  void clear_outputs() { outputs_.clear(); }
  // Adds one run's output for feed number `feed`. Pieces for one feed are joined along axis 1, feeds along axis 0.
  void record_output(const std::string& name, size_t feed, HostTensor tensor);

 private:
  const Model& model_;
  std::vector<std::shared_ptr<Adapter>> adapters_;  // Before run_options_, which points at them.
  std::shared_ptr<Adapter> tuned_adapter_;
  std::unique_ptr<Ort::RunOptions> run_options_;
  std::atomic<bool> terminated_ = false;
  size_t capture_batch_size_ = 0;
  CrossWeights* cross_weights_ = nullptr;
  std::map<std::string, HostTensor> inputs_;
  std::map<std::string, std::map<size_t, std::vector<HostTensor>>> outputs_;  // By name, then feed.
};

}  // namespace ortgen
