// The tokens that Whisper may not write, and the grammar of its timestamps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ortgen {

// The vocabulary is text, then end_of_text, then control tokens, then the timestamps. A transcript is a list of
// segments, each a timestamp, text and a timestamp.
struct WhisperRules {
  // Throws ArgumentError unless every id is inside the vocabulary, in that order.
  void check(size_t vocab_size) const;
  // Bans what may not follow `generated`. Takes logits or log-probabilities.
  void apply(std::span<float> logits, std::span<const int32_t> generated) const;

  size_t end_of_text;
  size_t first_timestamp;
  size_t max_initial_timestamp;  // In steps from the first.
  std::vector<size_t> suppressed;
};

}  // namespace ortgen
