#include "search/top_k.h"

#include <algorithm>

namespace ortgen {
namespace {

constexpr size_t kScanGroup = 32;

// No early exit and a fixed length, so that the compiler vectorises it.
bool any_above(const float* group, float bar) {
  int count = 0;
  for (size_t i = 0; i < kScanGroup; ++i) count += group[i] > bar;
  return count != 0;
}

// Leaves the worst of them last.
void keep_best(std::vector<ScoredToken>& candidates, size_t k) {
  std::nth_element(candidates.begin(), candidates.begin() + (k - 1), candidates.end(), ranks_above);
  candidates.resize(k);
}

}  // namespace

std::vector<ScoredToken> select_top(std::span<const float> scores, size_t k) {
  k = std::min(k, scores.size());
  std::vector<ScoredToken> candidates;
  if (k == 0) return candidates;
  candidates.reserve(2 * k + kScanGroup);
  float bar = kBanned;  // k candidates score at least this, so most groups can be passed over.
  for (size_t start = 0; start < scores.size(); start += kScanGroup) {
    const size_t end = std::min(start + kScanGroup, scores.size());
    if (end - start == kScanGroup && !any_above(&scores[start], bar)) continue;
    for (size_t token = start; token < end; ++token) {
      if (scores[token] > bar) candidates.push_back({static_cast<int32_t>(token), scores[token]});
    }
    if (candidates.size() >= 2 * k) {
      keep_best(candidates, k);
      bar = candidates.back().score;
    }
  }
  if (candidates.size() > k) keep_best(candidates, k);
  return candidates;
}

std::vector<ScoredToken> ranked_top(std::span<const float> scores, size_t k) {
  std::vector<ScoredToken> best = select_top(scores, k);
  std::ranges::sort(best, ranks_above);
  return best;
}

}  // namespace ortgen
