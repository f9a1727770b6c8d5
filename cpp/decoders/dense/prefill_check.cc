#include "decoders/dense/prefill_check.h"

#include <array>
#include <numeric>

namespace ortgen {

bool long_passes_are_right(const Prefill& prefill, size_t vocab_size) {
  // Of the logits' spread. A false alarm costs only speed.
  constexpr double kTolerance = 0.05;
  std::array<int32_t, 3 * kSafePassTokens> tokens;
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<int32_t>((i + 1) * 7919 % vocab_size);
  const RoamingArray<float> at_once = prefill(tokens, tokens.size()), in_parts = prefill(tokens, kSafePassTokens);
  const std::span<const float> actual = at_once.host(), expected = in_parts.host();

  const double mean = std::accumulate(expected.begin(), expected.end(), 0.0) / expected.size();
  double spread = 0, error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    spread += (expected[i] - mean) * (expected[i] - mean);
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
  }
  return error <= kTolerance * kTolerance * spread;
}

}  // namespace ortgen
