// One of a Whisper model's graphs, fed by what it declares.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/config.h"
#include "model/whisper_parts.h"
#include "runtime/session.h"

namespace ortgen {

class GraphCall;
class RunContext;

// Caches are listed layer by layer, keys before values, each [rows, heads, length, head_size].
using CacheTensors = std::vector<Ort::Value>;

// What a clip's audio has become. Each part is missing until some graph has made it.
struct Encoding {
  Ort::Value hidden_states{nullptr};
  CacheTensors cross;
};

struct WhisperInputs {
  const HostTensor& features;
  const Encoding& encoding;
  std::span<const int32_t> tokens = {};  // [rows, count]
  size_t rows = 1;
  size_t past_length = 0;
  std::span<const Ort::Value> past = {};  // Empty if past_length is 0.
};

struct WhisperOutputs {
  Encoding encoding;  // Only the parts that the inputs lacked.
  Ort::Value logits{nullptr};
  CacheTensors present;
};

// A view of a tensor that is on the host or on a device.
Ort::Value borrow(const Ort::Value& value);

class WhisperGraph {
 public:
  // Throws ModelError if the graph has an input that no Whisper layout has, or only part of a cache.
  WhisperGraph(Session& session, const Config& config, const WhisperNames& names);

  WhisperOutputs run(const WhisperInputs& inputs, RunContext& context) const;

  bool takes_features() const { return takes(Role::kFeatures); }
  bool takes_hidden_states() const { return takes(Role::kHiddenStates); }
  bool takes_past() const { return takes(Role::kPast); }
  bool has_opening_branch() const { return takes(Role::kBranch); }
  bool decodes() const {
    return takes(Role::kTokens) && session_.find_output(config_.names.logits) && !present_.empty();
  }
  bool makes_hidden_states() const { return session_.find_output(hidden_states_) != nullptr; }
  bool makes_cross() const { return !cross_.empty(); }
  ElementType cache_type() const { return session_.find_output(present_.front())->type; }

 private:
  enum class Role { kFeatures, kHiddenStates, kTokens, kPositions, kBranch, kPast, kCross };
  struct Input {
    const TensorInfo* info;
    Role role;
    size_t index = 0;  // Among the CacheTensors.
  };

  bool takes(Role role) const;
  Input classify(const TensorInfo& info, const WhisperNames& names) const;
  std::vector<std::string> cache_names(const std::string& key, const std::string& value) const;
  std::vector<std::string> cache_outputs(const std::string& key, const std::string& value) const;
  const Ort::Value* ready_value(const Input& input, const WhisperInputs& inputs) const;
  HostTensor make_value(const Input& input, const WhisperInputs& inputs) const;

  Session& session_;
  const Config& config_;
  std::string hidden_states_;
  std::vector<std::string> present_, cross_;  // Outputs; all or none.
  std::vector<Input> inputs_;
};

}  // namespace ortgen
