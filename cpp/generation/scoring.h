// What a model makes of tokens that are given.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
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

// The weights that each token gives the conditioning's first `positions`, in some heads of cross-attention, each named
// by its layer and its number: [heads, tokens, positions]. Throws ArgumentError unless those run on our kernels.
std::vector<float> cross_attention_weights(const Model& model, std::span<const int32_t> tokens,
                                           const SharedConditioning& conditioning,
                                           std::vector<std::pair<size_t, size_t>> heads, size_t positions);

}  // namespace ortgen
