// Choosing a token from the top of a row alone, where that is sure to be the choice that the whole row would give.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/shortlist.h"
#include "search/random.h"
#include "search/search_options.h"

namespace ortgen {

// What is known of a row.
struct Leaders {
  explicit Leaders(const Shortlist& shortlist, const SearchOptions& options);

  std::vector<ScoredToken> tokens;
  float bar;                    // No other token scores more. Scores in `tokens` may be lowered, even below it.
  std::optional<double> total;  // Shortlist::total under the options' temperature.
};

// Nothing if the rest of the row could change the choice. Whether that is so never depends on `random`.
std::optional<int32_t> sample_leaders(Leaders leaders, const SearchOptions& options, RandomKey random);

// `sample`, for a row that came with a shortlist. It draws another way where the shortlist would have, so that a seed
// gives the same token whether or not the row was fetched.
int32_t sample_listed(std::span<float> logits, const SearchOptions& options, RandomKey random);

}  // namespace ortgen
