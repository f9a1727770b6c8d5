// Top-p needs no sorting. A token lies in the nucleus if the tokens ranked above it weigh less than top_p of the whole,
// which one vectorised pass can tell. So draw from all tokens, and if that one lies outside, draw again from those
// above it. Each draw hits with probability top_p or more, and a miss halves the field on average.
#include "search/sampler.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/logits.h"
#include "runtime/errors.h"
#include "search/top_k.h"

namespace ortgen {
namespace {

constexpr size_t kGroup = 256;

// The sum of the weights that exceed `bar`, in SSE or NEON registers.
float sum_above(std::span<const float> weights, float bar) {
  using Lanes = float __attribute__((vector_size(16)));
  const auto passing = [&](size_t start) {
    Lanes lanes;
    std::memcpy(&lanes, &weights[start], sizeof(lanes));
    return lanes > bar ? lanes : Lanes{};
  };
  Lanes sums[4] = {};
  size_t i = 0;
  for (; i + 16 <= weights.size(); i += 16) {
    sums[0] += passing(i);
    sums[1] += passing(i + 4);
    sums[2] += passing(i + 8);
    sums[3] += passing(i + 12);
  }
  const Lanes lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
  for (; i < weights.size(); ++i) sum += weights[i] > bar ? weights[i] : 0;
  return sum;
}

// Picks an entrant with a chance proportional to its weight: the one whose exponential waiting time, divided by that
// weight, is shortest. Each entrant's luck is tied to its name, so slightly different weights mostly give the same
// winner, which is what lets a draft model guess a sampled token.
class ExponentialRace {
 public:
  explicit ExponentialRace(RandomKey random) : random_(random) {}

  void enter(size_t index, uint64_t name, float weight) {
    const double uniform = random_.at(name).uniform();
    if (uniform >= best_time_ * weight) return;  // The wait is longer than `uniform`, so most need no logarithm.
    const double time = -std::log1p(-uniform) / weight;
    if (time < best_time_) std::tie(best_time_, winner_) = std::pair(time, index);
  }

  size_t winner() const { return winner_; }

 private:
  RandomKey random_;
  double best_time_ = std::numeric_limits<double>::infinity();
  size_t winner_ = 0;
};

// The candidates that rank above some point, by weight and then by lowest index.
class Candidates {
 public:
  Candidates(std::span<const float> weights, float min_weight)
      : weights_(weights), group_sums_((weights.size() + kGroup - 1) / kGroup) {
    narrow(min_weight, weights.size());
  }

  double total() const { return total_; }

  void keep_above(size_t index) { narrow(weights_[index], index); }

  // A group, then a candidate in it. `tokens` names the candidates, unless their indices do.
  size_t draw(RandomKey random, std::span<const ScoredToken> tokens) const {
    ExponentialRace groups(random.at(0)), members(random.at(1));
    for (size_t group = 0; group < group_sums_.size(); ++group) {
      if (group_sums_[group] > 0) groups.enter(group, group, group_sums_[group]);
    }
    const size_t start = groups.winner() * kGroup;
    for (size_t i = start; i < std::min(start + kGroup, weights_.size()); ++i) {
      if (!(weights_[i] > (i < split_ ? early_bar_ : late_bar_))) continue;
      members.enter(i, tokens.empty() ? i : static_cast<size_t>(tokens[i].token), weights_[i]);
    }
    return members.winner();
  }

 private:
  // Keeps weights above `weight`, and equal ones before `split`.
  void narrow(float weight, size_t split) {
    early_bar_ = std::nextafter(weight, 0.f);
    late_bar_ = weight;
    split_ = split;
    for (size_t group = 0; group < group_sums_.size(); ++group) {
      const size_t start = group * kGroup, end = std::min(start + kGroup, weights_.size());
      const size_t middle = std::clamp(split, start, end);
      group_sums_[group] = sum_above(weights_.subspan(start, middle - start), early_bar_) +
                           sum_above(weights_.subspan(middle, end - middle), late_bar_);
    }
    total_ = std::accumulate(group_sums_.begin(), group_sums_.end(), 0.0);
  }

  std::span<const float> weights_;
  std::vector<float> group_sums_;
  float early_bar_ = 0, late_bar_ = 0;  // What a weight must exceed before split_, and from there on.
  size_t split_ = 0;
  double total_ = 0;
};

int32_t top_token(std::span<const float> logits) {
  const size_t token = logits.empty() ? 0 : kernels::argmax(logits);
  if (logits.empty() || !(logits[token] > kBanned)) {
    throw ArgumentError("no token can come next: every logit is NaN, or banned by the search options or the guidance");
  }
  return static_cast<int32_t>(token);
}

// These two return an index into the row.
int32_t draw_from_nucleus(std::span<const float> weights, double total, std::span<const ScoredToken> tokens,
                          const SearchOptions& options, RandomKey random) {
  Candidates candidates(weights, options.min_p);  // The top token weighs 1.
  if (candidates.total() == 0) return top_token(weights);
  for (size_t attempt = 0;; ++attempt) {
    const size_t index = candidates.draw(random.at(attempt), tokens);
    if (options.top_p == 0 || options.top_p == 1) return static_cast<int32_t>(index);
    candidates.keep_above(index);
    if (!(candidates.total() >= options.top_p * total)) return static_cast<int32_t>(index);
  }
}

int32_t sample_nucleus(std::span<float> logits, std::span<const ScoredToken> tokens, const SearchOptions& options,
                       RandomKey random) {
  const float peak = kernels::max_value(logits);
  if (!std::isfinite(peak)) return top_token(logits);
  const double total = kernels::exp_shifted(logits, peak, 1 / options.temperature, logits);
  return draw_from_nucleus(logits, total, tokens, options, random);
}

}  // namespace

int32_t sample(std::span<float> logits, const SearchOptions& options, RandomKey random) {
  if (!options.samples()) return top_token(logits);
  if (options.top_k == 0 || options.top_k >= logits.size()) return sample_nucleus(logits, {}, options, random);
  return sample_among(select_top(logits, options.top_k), options, random);
}

int32_t sample_weights(std::span<const float> weights, double total, const SearchOptions& options, RandomKey random) {
  return draw_from_nucleus(weights, total, {}, options, random);
}

int32_t sample_among(std::vector<ScoredToken> best, const SearchOptions& options, RandomKey random) {
  std::ranges::sort(best, {}, &ScoredToken::token);  // Equal weights rank by index.
  std::vector<float> scores(best.size());
  std::ranges::transform(best, scores.begin(), &ScoredToken::score);
  return best[sample_nucleus(scores, best, options, random)].token;
}

}  // namespace ortgen
