#include "decoders/device_checks.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "model/model.h"
#include "model/run_context.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

std::vector<int32_t> trial_tokens(size_t count, size_t vocab_size) {
  std::vector<int32_t> tokens(count);
  for (size_t i = 0; i < count; ++i) tokens[i] = static_cast<int32_t>((i + 1) * 7919 % vocab_size);
  return tokens;
}

// `tolerance` is a share of the logits' spread. A false alarm costs only speed.
bool agree(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  const double mean = std::accumulate(expected.begin(), expected.end(), 0.0) / expected.size();
  double spread = 0, error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    spread += (expected[i] - mean) * (expected[i] - mean);
    error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
  }
  return error <= tolerance * tolerance * spread;
}

bool lists_the_top(const Shortlist& shortlist, std::span<const float> row) {
  const auto is_its_logit = [&](ScoredToken entry) {
    return static_cast<size_t>(entry.token) < row.size() && row[entry.token] == entry.score;
  };
  if (shortlist.best.empty() || !std::ranges::all_of(shortlist.best, is_its_logit)) return false;
  const float bar = std::ranges::min(shortlist.best, {}, &ScoredToken::score).score;
  const auto is_above = [&](float score) { return score > bar; };
  return std::ranges::count_if(row, is_above) == std::ranges::count_if(shortlist.best, is_above, &ScoredToken::score);
}

}  // namespace

bool long_passes_are_right(const Prefill& prefill, size_t vocab_size) {
  const std::vector<int32_t> tokens = trial_tokens(3 * kSafePassTokens, vocab_size);
  const RoamingArray<float> at_once = prefill(tokens, tokens.size()), in_parts = prefill(tokens, kSafePassTokens);
  return agree(at_once.host(), in_parts.host(), 0.05);
}

void check_paged_device(Decoder& decoder, const Model& model) {
  // Three, since a provider may run a step once before it records it. Two kernels at bfloat16 differ by a few percent.
  constexpr size_t kSteps = 3;
  constexpr double kTolerance = 0.15;
  const size_t vocab_size = model.spec().vocab_size;
  const std::vector<int32_t> all = trial_tokens(std::min(3 * kSafePassTokens, model.positions()), vocab_size);
  if (all.size() <= kSteps + 1) throw ModelError("its context is too short for a trial");
  RunContext context(model);
  const auto feed = [&](Sequence& sequence, size_t count, size_t logit_rows) {
    return Feed{&sequence, std::span(all).subspan(sequence.length(), count), logit_rows};
  };
  const auto run = [&](std::initializer_list<Feed> feeds) {
    return decoder.forward({feeds.begin(), feeds.size()}, context);
  };

  const auto whole = decoder.create_sequence(nullptr), ahead = decoder.create_sequence(nullptr);
  const RoamingArray<float> expected = run({feed(*whole, all.size(), kSteps + 1)}).values;
  while (const size_t left = all.size() - kSteps - ahead->length())
    run({feed(*ahead, std::min(left, kSafePassTokens), 0)});
  const auto behind = ahead->fork();
  behind->truncate(ahead->length() - 1);

  for (size_t step = 0; step < kSteps; ++step) {
    const Logits logits = run({feed(*behind, 1, 1), feed(*ahead, 1, 1)});
    for (size_t i = 0; i < 2; ++i) {
      const RoamingArray<float> row = logits.values.fetch_row(i, vocab_size);
      if (!agree(row.host(), expected.host().subspan((step + i) * vocab_size, vocab_size), kTolerance)) {
        throw ModelError("a decode step and a long pass gave different logits");
      }
      if (!lists_the_top(logits.shortlists[i], row.host())) throw ModelError("TopK did not give the top logits");
    }
  }
}

}  // namespace ortgen
