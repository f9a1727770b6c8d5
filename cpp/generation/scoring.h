// What a model makes of tokens that are given.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "generation/step.h"

namespace ortgen {

// For each row, the log-probability of each token after the first. Rows share passes, unless the graph
// computes these itself.
std::vector<std::vector<float>> score(const Model& model, std::span<const std::vector<int32_t>> rows,
                                      const SharedConditioning& conditioning, const InterruptCheck& check_interrupt);

// The logits after every token: [tokens, vocabulary].
std::vector<float> position_logits(const Model& model, std::span<const int32_t> tokens,
                                   const SharedConditioning& conditioning, const InterruptCheck& check_interrupt);

}  // namespace ortgen
