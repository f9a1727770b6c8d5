// The parts of genai_config.json that the core reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/session_settings.h"

namespace ortgen {

// The names of a decoder's tensors. In the cache's names, %d stands for the layer.
struct TensorNames {
  std::string input_ids = "input_ids";
  std::string attention_mask = "attention_mask";
  std::string position_ids = "position_ids";
  std::string past_key = "past_key_values.%d.key";
  std::string past_value = "past_key_values.%d.value";
  std::string past;  // Keys and values in one tensor, [2, batch, heads, length, head_size]. Usually empty.
  std::string logits = "logits";
  std::string present_key = "present.%d.key";
  std::string present_value = "present.%d.value";
  std::string present;
};

// `pattern` with its %d replaced.
std::string layer_name(const std::string& pattern, size_t layer);

struct Config {
  // Throws ModelError, naming the key, for a value that is missing, of the wrong type or out of range.
  static Config parse(std::string_view json);

  std::string type;
  size_t vocab_size = 0;
  size_t context_length = 0;
  int32_t bos_token_id = 0;
  int32_t pad_token_id = 0;
  std::vector<int32_t> eos_token_ids;  // Empty if the model has none.

  size_t layers = 0;
  size_t kv_heads = 0;
  size_t head_size = 0;
  TensorNames names;
  SessionSettings session;
  StringMap run_options;

  std::string search_json = "{}";  // The "search" object, which cpp/search interprets.
};

}  // namespace ortgen
