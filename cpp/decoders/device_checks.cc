#include "decoders/device_checks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "decoders/paged/device_cache.h"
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
  const float peak = std::ranges::max(row);
  double total = 0;
  for (const float score : row) total += std::exp((score - peak) / shortlist.temperature);
  if (!(std::abs(shortlist.total / total - 1) < kShortlistTotalError)) return false;
  const float bar = std::ranges::min(shortlist.best, {}, &ScoredToken::score).score;
  const auto is_above = [&](float score) { return score > bar; };
  return std::ranges::count_if(row, is_above) == std::ranges::count_if(shortlist.best, is_above, &ScoredToken::score);
}

Prefill prefill_of(Decoder& decoder, RunContext& context, size_t vocab_size) {
  return [&decoder, &context, vocab_size](std::span<const int32_t> tokens, size_t pass_tokens) {
    const auto sequence = decoder.create_sequence(nullptr);
    RoamingArray<float> all(tokens.size() * vocab_size);
    for (auto next = all.host().begin(); sequence->length() < tokens.size();) {
      const Feed feed = {sequence.get(), tokens.subspan(sequence->length(), pass_tokens), pass_tokens};
      next = std::ranges::copy(decoder.forward({&feed, 1}, context).values.host(), next).out;
    }
    return all;
  };
}

}  // namespace

bool long_passes_are_right(const Prefill& prefill, size_t vocab_size) {
  const std::vector<int32_t> tokens = trial_tokens(3 * kSafePassTokens, vocab_size);
  const RoamingArray<float> at_once = prefill(tokens, tokens.size()), in_parts = prefill(tokens, kSafePassTokens);
  return agree(at_once.host(), in_parts.host(), 0.05);
}

void check_paged_device(Decoder& decoder, const Model& model) {
  // Three, since a provider may run a step once before it records it. Two kernels at bfloat16 differ by a few percent.
  constexpr size_t kSteps = 3, kEarly = 3 * kSafePassTokens;
  constexpr double kTolerance = 0.15;
  const size_t vocab_size = model.spec().vocab_size;
  const std::vector<int32_t> all = trial_tokens(std::min(kDeviceBlockTokens + 2, model.positions()), vocab_size);
  if (all.size() <= kEarly + kSteps) throw ModelError("its context is too short for a trial");
  RunContext context(model);
  // The few rows that are compared below, and loosely, can miss this driver fault.
  if (model.session().provider() == "WebGpu" &&
      !long_passes_are_right(prefill_of(decoder, context, vocab_size), vocab_size)) {
    throw ModelError("attention is wrong for long passes on this GPU");
  }
  std::map<size_t, RoamingArray<float>> expected;  // By position: what it first gave.

  // Each sequence takes its next `count` tokens.
  const auto advance = [&](std::initializer_list<Sequence*> sequences, size_t count, size_t logit_rows) {
    std::vector<Feed> feeds;
    for (Sequence* sequence : sequences) {
      feeds.push_back({sequence, std::span(all).subspan(sequence->length(), count), logit_rows, 0.5f + feeds.size()});
    }
    const Logits logits = decoder.forward(feeds, context);
    for (size_t i = 0; i < feeds.size() * logit_rows; ++i) {
      const RoamingArray<float> row = logits.values.fetch_row(i, vocab_size);
      const size_t position = feeds[i / logit_rows].sequence->length() - logit_rows + i % logit_rows;
      if (!agree(row.host(), expected.emplace(position, row).first->second.host(), kTolerance)) {
        throw ModelError("a short pass and a long one gave different logits");
      }
      if (!lists_the_top(logits.shortlists[i], row.host())) throw ModelError("a shortlist did not match its logits");
    }
  };
  const auto cut = [](Sequence& sequence, size_t back) {
    std::unique_ptr<Sequence> fork = sequence.fork();
    fork->truncate(sequence.length() - back);
    return fork;
  };

  const auto whole = decoder.create_sequence(nullptr), early = decoder.create_sequence(nullptr);
  advance({whole.get()}, kEarly, kSteps);
  advance({whole.get()}, all.size() - kEarly, kSteps + 1);
  while (const size_t left = kEarly - kSteps - early->length())
    advance({early.get()}, std::min(left, kSafePassTokens), 0);
  // Three rows and a filler. Two cross the edge of a block, and passes of other shapes come between the replays.
  const auto ahead = cut(*whole, kSteps), behind = cut(*whole, kSteps + 1);
  for (size_t step = 0; step < kSteps; ++step) {
    advance({early.get(), ahead.get(), behind.get()}, 1, 1);
    advance({cut(*whole, 2).get()}, 2, 2);
    advance({cut(*whole, step + 1).get()}, 1, 1);
  }
}

}  // namespace ortgen
