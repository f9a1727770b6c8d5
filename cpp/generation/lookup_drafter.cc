#include "generation/lookup_drafter.h"

#include <algorithm>

namespace ortgen {
namespace {

struct Match {
  size_t end = 0;
  size_t length = 0;
};

// The latest of the longest earlier runs that equal the end of `tokens`. A scan takes about a nanosecond a token, far
// less than attending to that token does, so there is no index to keep in step with rewinds.
Match find_match(std::span<const int32_t> tokens, size_t max_length) {
  Match best;
  for (size_t end = tokens.size() - 1; end > 0 && best.length < max_length; --end) {
    size_t length = 0;
    while (length < std::min(end, max_length) && tokens[end - 1 - length] == tokens[tokens.size() - 1 - length]) {
      ++length;
    }
    if (length > best.length) best = {end, length};
  }
  return best;
}

}  // namespace

LookupDrafter::LookupDrafter() {
  // Sceptical of short matches until they prove themselves: 0.25 for two tokens, 0.5 for three, 0.9 for fifteen.
  for (size_t length = 2; length < chances_.size(); ++length) chances_[length] = 1 - 1.5 / static_cast<double>(length);
}

std::vector<int32_t> LookupDrafter::propose(std::span<const int32_t> tokens, const SpeculativeOptions& options,
                                            DraftLimits limits, SpeculativeStats& stats) {
  const Stopwatch stopwatch(stats.lookup_ms);
  mark_guess(tokens);
  const Match match = find_match(tokens, kLongestMatch);
  if (match.length < options.ngram_size) {
    ++stats.ngram_lookup_misses;
    return {};
  }
  ++stats.ngram_lookup_hits;
  guess_position_ = tokens.size();
  guess_match_length_ = match.length;

  // A copy that reaches the end of the row goes on through what it has just written: the text is repeating itself.
  const auto source = tokens.subspan(match.end);
  const size_t count = options.ngram_chained_lookup ? limits.max_tokens : std::min(limits.max_tokens, source.size());
  std::vector<int32_t> draft;
  double chance = 1;
  for (size_t i = 0; i < count; ++i) {
    guess_.push_back(source[i % source.size()]);
    chance *= chance_after(match.length + i);
    if (i < limits.min_tokens || chance >= limits.break_even) draft.push_back(guess_.back());
  }
  stats.ngram_lookup_tokens_proposed += draft.size();
  stats.ngram_chained_tokens_proposed += draft.size() - std::min(draft.size(), source.size());
  return draft;
}

void LookupDrafter::mark_guess(std::span<const int32_t> tokens) {
  for (size_t i = 0; i < guess_.size() && guess_position_ + i < tokens.size(); ++i) {
    const bool right = tokens[guess_position_ + i] == guess_[i];
    observe(chance_after(guess_match_length_ + i), right);
    if (!right) break;
  }
  guess_.clear();
}

double& LookupDrafter::chance_after(size_t match_length) { return chances_[std::min(match_length, kLongestMatch)]; }

}  // namespace ortgen
