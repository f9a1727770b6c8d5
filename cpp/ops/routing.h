// Choosing a token's experts from its router's logits.
#pragma once

#include <cstddef>
#include <span>

namespace ortgen {

struct ExpertChoice {
  size_t expert;
  float weight;
};

// The fields of Routing in python/ortgen/tuning/operations/routing.py.
struct Routing {
  size_t chosen;
  bool normalise;
  bool sigmoid;
  std::span<const float> bias;  // Empty, or one for each expert.
  float epsilon;
  float factor;

  // Writes `chosen` different experts, in rising order, whatever the logits hold. Of equal ones, the first wins.
  void choose(std::span<const float> logits, ExpertChoice* choices) const;
};

}  // namespace ortgen
