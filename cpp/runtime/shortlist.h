// What a device reports of a row of logits, for the search to read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ortgen {

struct ScoredToken {
  int32_t token;
  float score;
};

inline constexpr size_t kShortlistSize = 64;
// A device sums in float32, and in another order than the host. The two totals differ by less than this share.
inline constexpr double kShortlistTotalError = 1e-3;

// The top of one row of logits. It often settles the next token, so that the row can stay on its device.
struct Shortlist {
  std::vector<ScoredToken> best;  // The kShortlistSize highest, in any order. Empty if the row has a NaN or +infinity.
  double total;                   // The sum of exp((logit - highest) / temperature) over the whole row.
  float temperature;
};

}  // namespace ortgen
