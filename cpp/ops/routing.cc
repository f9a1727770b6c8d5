#include "ops/routing.h"

#include <algorithm>
#include <cmath>

namespace ortgen {
namespace {

// The floor keeps the sum of the chosen scores above 0.
float sigmoid_score(float logit) { return std::max(1 / (1 + std::exp(-logit)), 1e-30f); }

// Fills `best` with the experts of the highest scores, best first, each with its score as its weight.
template <class Score>
void keep_best(size_t experts, Score score_of, std::span<ExpertChoice> best) {
  for (size_t expert = 0; expert < experts; ++expert) {
    const float score = score_of(expert);
    size_t place = std::min(expert, best.size());
    for (; place > 0 && score > best[place - 1].weight; --place)
      if (place < best.size()) best[place] = best[place - 1];
    if (place < best.size()) best[place] = {expert, score};
  }
}

}  // namespace

void Routing::choose(std::span<const float> logits, ExpertChoice* choices) const {
  const std::span best(choices, chosen);
  const auto rank = [&](size_t expert) {
    return sigmoid ? sigmoid_score(logits[expert]) + (bias.empty() ? 0 : bias[expert]) : logits[expert];
  };
  keep_best(logits.size(), rank, best);
  const float peak = best[0].weight;
  const auto score = [&](float logit) { return sigmoid ? sigmoid_score(logit) : std::exp(logit - peak); };
  std::ranges::sort(best, {}, &ExpertChoice::expert);

  float total = 0;
  for (ExpertChoice& choice : best) total += choice.weight = score(logits[choice.expert]);
  if (!normalise) {
    total = 0;
    for (const float logit : logits) total += score(logit);
  }
  for (ExpertChoice& choice : best) choice.weight = choice.weight / (total + epsilon) * factor;
}

}  // namespace ortgen
