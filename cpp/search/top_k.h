// The largest few of many values, without sorting the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "runtime/shortlist.h"

namespace ortgen {

// The logit of a token that must not be chosen.
inline constexpr float kBanned = -std::numeric_limits<float>::infinity();

// Of equal scores, the lower token comes first.
inline constexpr auto ranks_above = [](ScoredToken a, ScoredToken b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// The `k` highest scores, in no particular order; of equals, the lowest tokens. Banned tokens and NaNs are left out,
// so there may be fewer.
std::vector<ScoredToken> select_top(std::span<const float> scores, size_t k);

// The same, best first.
std::vector<ScoredToken> ranked_top(std::span<const float> scores, size_t k);

}  // namespace ortgen
