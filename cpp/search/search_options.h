// How the next token is chosen, and when to stop. docs/api.md describes each option.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "search/option_table.h"

namespace ortgen {

struct SearchOptions {
  // Throws ArgumentError for an unknown name or a value out of range.
  void set(std::string_view name, OptionValue value);
  // Throws ArgumentError for an id outside the vocabulary, or a bias that is NaN or +infinity.
  void set_logit_bias(const std::vector<std::pair<int64_t, double>>& bias, size_t vocab_size);
  NamedOptions list() const;
  // Throws ArgumentError if the options contradict each other.
  void check() const;
  // False when the options leave only the top token.
  bool samples() const;
  // The length at which a row stops, if its prompt has `prompt_length` tokens.
  size_t length_limit(size_t prompt_length) const;

  size_t max_length = 0;
  size_t min_length = 0;
  size_t max_new_tokens = 0;  // 0 for no limit.
  size_t min_new_tokens = 0;
  size_t batch_size = 1;
  size_t chunk_size = 0;  // 0 for the default.

  bool do_sample = false;
  float temperature = 1;
  size_t top_k = 50;  // 0 for all.
  float top_p = 0;    // 0 and 1 for all.
  float min_p = 0;
  int64_t random_seed = -1;  // -1 for a new one each time.

  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  size_t no_repeat_ngram_size = 0;
  std::vector<std::pair<int32_t, float>> logit_bias;

  size_t num_beams = 1;
  size_t num_return_sequences = 1;
  float length_penalty = 1;
  bool early_stopping = true;

  // Found in onnxruntime-genai's configs. None of them changes a result: check() refuses the cases that would.
  float diversity_penalty = 0;
  float blank_penalty = 0;
  bool past_present_share_buffer = false;
};

}  // namespace ortgen
