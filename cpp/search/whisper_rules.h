// The grammar of Whisper's timestamps.
#pragma once

#include <cstddef>
#include <span>

#include "search/processors.h"

namespace ortgen {

// The vocabulary is text, then end_of_text, then control tokens, then the timestamps. A transcript is a list of
// segments, each a timestamp, text and a timestamp.
class WhisperTimestamps final : public LogitsProcessor {
 public:
  // The last two count from the first timestamp. Whisper may open a last segment and leave its text to the next window;
  // one that opens before `finish_before` must be written out.
  WhisperTimestamps(size_t end_of_text, size_t first_timestamp, size_t max_initial_timestamp, size_t finish_before)
      : end_of_text_(end_of_text),
        first_timestamp_(first_timestamp),
        max_initial_timestamp_(max_initial_timestamp),
        finish_before_(finish_before) {}

  void check(size_t vocab_size) const override;
  void apply(std::span<float> logits, History history) const override;

 private:
  size_t end_of_text_;
  size_t first_timestamp_;
  size_t max_initial_timestamp_;
  size_t finish_before_;
};

}  // namespace ortgen
