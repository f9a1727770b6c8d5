#include "search/whisper_rules.h"

#include <algorithm>

#include "kernels/logits.h"
#include "runtime/errors.h"
#include "search/logprobs.h"

namespace ortgen {
namespace {

void ban(std::span<float> logits, size_t begin, size_t end) {
  std::fill(logits.begin() + std::min(begin, end), logits.begin() + end, kBanned);
}

}  // namespace

void WhisperTimestamps::check(size_t vocab_size) const {
  if (end_of_text_ >= first_timestamp_ || first_timestamp_ >= vocab_size) {
    throw ArgumentError("Whisper's special tokens do not fit a vocabulary of ", vocab_size, ": the text ends at ",
                        end_of_text_, " and the timestamps begin at ", first_timestamp_);
  }
}

void WhisperTimestamps::apply(std::span<float> logits, History history) const {
  const std::span<const int32_t> generated = history.generated();
  if (generated.empty()) {
    ban(logits, 0, first_timestamp_);
    return ban(logits, first_timestamp_ + max_initial_timestamp_ + 1, logits.size());
  }
  ban(logits, end_of_text_ + 1, first_timestamp_);

  const auto is_timestamp = [&](int32_t token) { return static_cast<size_t>(token) >= first_timestamp_; };
  const bool after_timestamp = is_timestamp(generated.back());
  if (after_timestamp && (generated.size() == 1 || is_timestamp(generated[generated.size() - 2]))) {
    // A segment has just opened.
    const bool must_go_on = generated.size() > 1 && generated.back() - first_timestamp_ < finish_before_;
    return ban(logits, must_go_on ? end_of_text_ : first_timestamp_, logits.size());
  }
  if (after_timestamp) ban(logits, 0, end_of_text_);
  // A segment may open where the last one closed, but must close later than it opened.
  if (const auto last = std::find_if(generated.rbegin(), generated.rend(), is_timestamp); last != generated.rend()) {
    ban(logits, first_timestamp_, static_cast<size_t>(*last) + !after_timestamp);
  }

  // Neighbouring timestamps split their vote, so it is their sum that stands against the best other token.
  const auto timestamps = logits.subspan(first_timestamp_);
  const bool any_allowed = kernels::max_value(timestamps) > kBanned;
  if (any_allowed && log_sum_exp(timestamps) > kernels::max_value(logits.first(first_timestamp_))) {
    ban(logits, 0, first_timestamp_);
  }
}

}  // namespace ortgen
