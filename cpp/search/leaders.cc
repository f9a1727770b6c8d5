#include "search/leaders.h"

#include <algorithm>
#include <cmath>

#include "kernels/logits.h"
#include "search/sampler.h"
#include "search/top_k.h"

namespace ortgen {
namespace {

bool has_top_p(const SearchOptions& options) { return options.top_p > 0 && options.top_p < 1; }

// How many of the ranked leaders pass top-p and min-p, if it is sure that no other token does.
std::optional<size_t> nucleus_size(const Leaders& leaders, const SearchOptions& options, double total_error) {
  if (has_top_p(options) && (options.top_k > 0 || !leaders.total)) return std::nullopt;
  const std::vector<ScoredToken>& ranked = leaders.tokens;
  double above = 0;
  for (size_t i = 0; i <= ranked.size(); ++i) {
    const double score = i < ranked.size() ? ranked[i].score : leaders.bar;
    const double weight = std::exp((score - ranked.front().score) / options.temperature);
    if (weight < options.min_p) return i;
    if (has_top_p(options)) {
      const double share = above / (options.top_p * *leaders.total);
      if (share >= 1 + total_error) return i;
      if (share >= 1 - total_error) break;
    }
    above += weight;
  }
  return std::nullopt;
}

std::optional<int32_t> settle(Leaders leaders, const SearchOptions& options, RandomKey random, double total_error) {
  std::vector<ScoredToken>& tokens = leaders.tokens;
  std::erase_if(tokens, [&](const ScoredToken& token) { return !(token.score > leaders.bar); });
  if (tokens.empty()) return std::nullopt;
  std::ranges::sort(tokens, ranks_above);
  if (!options.samples()) return tokens.front().token;
  if (options.top_k > 0 && options.top_k < kShortlistSize) {
    if (tokens.size() < options.top_k) return std::nullopt;
    tokens.resize(options.top_k);
    return sample_among(std::move(tokens), options, random);
  }
  const std::optional<size_t> size = nucleus_size(leaders, options, total_error);
  if (!size) return std::nullopt;
  tokens.resize(*size);
  return sample_among(std::move(tokens), {.do_sample = true, .temperature = options.temperature}, random);
}

}  // namespace

Leaders::Leaders(const Shortlist& shortlist, const SearchOptions& options)
    : tokens(shortlist.best), bar(tokens.empty() ? 0 : std::ranges::min(tokens, {}, &ScoredToken::score).score) {
  if (shortlist.temperature == options.temperature) total = shortlist.total;
}

std::optional<int32_t> sample_leaders(Leaders leaders, const SearchOptions& options, RandomKey random) {
  // A nucleus whose edge is within the error is left to the host's sum.
  return settle(std::move(leaders), options, random, kShortlistTotalError);
}

int32_t sample_listed(std::span<float> logits, const SearchOptions& options, RandomKey random) {
  const bool draws_alike = !options.samples() || (options.top_k > 0 && options.top_k < kShortlistSize);
  const float peak = kernels::max_value(logits);
  if (draws_alike || !std::isfinite(peak) || !(has_top_p(options) || options.min_p > 0)) {
    return sample(logits, options, random);
  }
  thread_local std::vector<float> weights;
  weights.resize(logits.size());
  const double total = kernels::exp_shifted(logits, peak, 1 / options.temperature, weights);
  // No token weighs more than 1, so a heavier nucleus cannot fit a shortlist.
  if (options.min_p > 0 || options.top_p * total <= kShortlistSize) {
    Leaders leaders({select_top(logits, kShortlistSize), total, options.temperature}, options);
    if (leaders.tokens.size() < kShortlistSize) leaders.bar = kBanned;
    if (const std::optional<int32_t> token = settle(std::move(leaders), options, random, 0)) return *token;
  }
  return options.top_k == 0 ? sample_weights(weights, total, options, random) : sample(logits, options, random);
}

}  // namespace ortgen
