// Log-probabilities from a row of logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "search/top_k.h"

namespace ortgen {

struct TokenLogprobs {
  ScoredToken chosen;
  std::vector<ScoredToken> top;  // Best first.
};

// log(sum(exp(logits))): what to subtract from a logit to get its log-probability.
float log_sum_exp(std::span<const float> logits);

// The log-probabilities of `token` and of the `top_count` likeliest tokens.
TokenLogprobs token_logprobs(std::span<const float> logits, int32_t token, size_t top_count);

}  // namespace ortgen
