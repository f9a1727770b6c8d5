#include "search/logprobs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/logits.h"

namespace ortgen {

float log_sum_exp(std::span<const float> logits) {
  const float peak = kernels::max_value(logits);
  std::array<float, 2048> unused;
  double sum = 0;
  for (size_t start = 0; start < logits.size(); start += unused.size()) {
    const size_t count = std::min(unused.size(), logits.size() - start);
    sum += kernels::exp_shifted(logits.subspan(start, count), peak, 1, std::span(unused).first(count));
  }
  return static_cast<float>(peak + std::log(sum));
}

TokenLogprobs token_logprobs(std::span<const float> logits, int32_t token, size_t top_count) {
  const float total = log_sum_exp(logits);
  TokenLogprobs result{{token, logits[token] - total}, ranked_top(logits, top_count)};
  for (ScoredToken& entry : result.top) entry.score -= total;
  return result;
}

}  // namespace ortgen
