// The changes to a row of logits that depend on the tokens so far. They keep no state, so rewinding needs no care.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "search/search_options.h"

namespace ortgen {

// One row's tokens, without padding.
struct History {
  std::span<const int32_t> tokens;
  size_t prompt_length;

  std::span<const int32_t> generated() const { return tokens.subspan(prompt_length); }
};

// The three penalties, the logit bias and the n-gram ban.
void apply_penalties(std::span<float> logits, const SearchOptions& options, History history);

// Bans EOS below min_length and min_new_tokens.
void apply_min_length(std::span<float> logits, const SearchOptions& options, History history,
                      std::span<const int32_t> eos_tokens);

// Bans each token whose bit is clear. Token t is bit t % 32 of word t / 32.
void apply_mask(std::span<float> logits, std::span<const uint32_t> allowed);

}  // namespace ortgen
