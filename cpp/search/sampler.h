// Draws a token from a row of logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/shortlist.h"
#include "search/random.h"
#include "search/search_options.h"

namespace ortgen {

// The top token, or a draw after temperature, top-k, top-p and min-p, in that order. Overwrites `logits`. Throws
// ArgumentError if every token is banned.
int32_t sample(std::span<float> logits, const SearchOptions& options, RandomKey random);

// The same draw without top-k, given exp((logit - highest) / temperature) for each token, and their sum.
int32_t sample_weights(std::span<const float> weights, double total, const SearchOptions& options, RandomKey random);

// The draw among the tokens that top-k has left, in any order.
int32_t sample_among(std::vector<ScoredToken> best, const SearchOptions& options, RandomKey random);

}  // namespace ortgen
