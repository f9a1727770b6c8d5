#include "search/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/errors.h"
#include "search/logprobs.h"
#include "search/top_k.h"

namespace ortgen {
namespace {

// Keeps `hypotheses` best first; of equals, the earlier.
void insert_ranked(std::vector<Hypothesis>& hypotheses, Hypothesis added) {
  const auto place = std::ranges::upper_bound(hypotheses, added.score, std::greater{}, &Hypothesis::score);
  hypotheses.insert(place, std::move(added));
}

}  // namespace

std::vector<BeamSearch::Extension> BeamSearch::step(std::span<const Beam> beams, bool last) {
  const size_t width = rules_->options.num_beams;
  const std::vector<Extension> candidates = best_extensions(beams);
  if (candidates.empty() && finished_.empty()) {
    throw ArgumentError("no token can come next: every logit is NaN, or banned by the search options");
  }
  std::vector<Extension> chosen;
  std::vector<Hypothesis> live;
  for (size_t rank = 0; rank < candidates.size() && chosen.size() < width; ++rank) {
    const Extension& candidate = candidates[rank];
    const bool is_eos = rules_->is_eos(candidate.token);
    Hypothesis extended{live_[candidate.parent].tokens, candidate.logprob};
    extended.tokens.push_back(candidate.token);
    if ((is_eos || last) && rank < width) insert_ranked(finished_, with_length_penalty(extended));
    if (is_eos) continue;
    chosen.push_back(candidate);
    live.push_back(std::move(extended));
  }
  if (finished_.size() > width) finished_.resize(width);
  live_ = std::move(live);
  done_ = last || !can_improve();
  return chosen;
}

std::vector<Hypothesis> BeamSearch::ranked() const {
  std::vector<Hypothesis> all = finished_;
  if (done_) return all;
  for (const Hypothesis& beam : live_) insert_ranked(all, with_length_penalty(beam));
  return all;
}

std::vector<BeamSearch::Extension> BeamSearch::best_extensions(std::span<const Beam> beams) const {
  // Enough that num_beams remain even if every beam's best tokens are all the EOS ids.
  const size_t count = rules_->options.num_beams * (1 + rules_->eos_tokens.size());
  std::vector<Extension> best;
  std::vector<float> logprobs(beams[0].logits.size());
  for (size_t parent = 0; parent < beams.size(); ++parent) {
    const auto& [logits, history] = beams[parent];
    const float total = log_sum_exp(logits);
    std::ranges::transform(logits, logprobs.begin(), [=](float logit) { return logit - total; });
    rules_->process(logprobs, history);
    const float left = rules_->renormalises ? log_sum_exp(logprobs) : 0;
    for (const auto [token, logprob] : ranked_top(logprobs, count)) {
      best.push_back({parent, token, live_[parent].score + (logprob - left)});
    }
  }
  std::ranges::stable_sort(best, std::greater{}, &Extension::logprob);
  return best;
}

Hypothesis BeamSearch::with_length_penalty(Hypothesis hypothesis) const {
  const auto length = static_cast<double>(std::max<size_t>(hypothesis.tokens.size(), 1));
  hypothesis.score /= static_cast<float>(std::pow(length, rules_->options.length_penalty));
  return hypothesis;
}

bool BeamSearch::can_improve() const {
  if (live_.empty()) return false;
  if (finished_.size() < rules_->options.num_beams) return true;
  return !rules_->options.early_stopping && with_length_penalty(live_[0]).score > finished_.back().score;
}

}  // namespace ortgen
