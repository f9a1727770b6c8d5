// What the core needs of a model's config. ortgen/config/spec.py reads and checks it, and describes each field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/session_settings.h"

namespace ortgen {

// In the cache's names, %d stands for the layer. A name is empty if the model has no such tensor.
struct TensorNames {
  std::string input_ids, attention_mask, position_ids, token_type_ids, logits;
  std::string inputs_embeds;
  std::string past_key, past_value, present_key, present_value;
  std::string past, present;  // Keys and values in one tensor, [2, batch, heads, length, head_size].
};

// `pattern` with its %d replaced.
inline std::string layer_name(std::string pattern, size_t layer) {
  const size_t at = pattern.find("%d");
  return at == std::string::npos ? pattern : pattern.replace(at, 2, std::to_string(layer));
}

// A tensor that one graph makes from a conditioning and another takes, such as a layer's cross-attention keys.
struct TensorLink {
  std::string output;
  std::string input;
};

// A recurrent layer's state, which a graph takes and gives as [batch, ...].
struct StateNames {
  std::string past;
  std::string present;
};

struct ConditioningSpec {
  std::string kind;    // For messages, such as "audio".
  std::string remedy;  // How to give one.
  std::string input;   // The graph input that the caller's features go to.
  std::vector<TensorLink> links;
  size_t source_limit = 0;  // If not 0, the features are a source text's tokens, and it may have this many.
  std::string source_mask;  // The decoder's input that marks the positions of such a source.
  int32_t start_token = 0;  // What the decoder is fed first, after such a source.
};

struct ModelSpec {
  size_t vocab_size = 0;
  size_t context_length = 0;
  int32_t pad_token_id = 0;
  std::vector<int32_t> eos_token_ids;
  size_t layers = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  TensorNames names;
  std::vector<StateNames> states;
  std::vector<size_t> recurrent_layers;          // Those that have a state in place of a cache, in rising order.
  std::optional<ConditioningSpec> conditioning;  // Set if every sequence needs one.
  SessionSettings session;
  StringMap run_options;
};

}  // namespace ortgen
