// Drafts by finding the last few tokens earlier in the row, and copying what followed them there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "generation/speculation.h"

namespace ortgen {

// It learns how often a match of each length goes on matching. Guesses are marked against the tokens that really came
// whether or not they were drafted, so backing off needs no probing.
class LookupDrafter {
 public:
  LookupDrafter();

  std::vector<int32_t> propose(std::span<const int32_t> tokens, const SpeculativeOptions& options, DraftLimits limits,
                               SpeculativeStats& stats);
  // Call when tokens were added or removed other than by generating.
  void forget_guess() { guess_.clear(); }

 private:
  static constexpr size_t kLongestMatch = 16;  // Longer ones count as this long.

  void mark_guess(std::span<const int32_t> tokens);
  double& chance_after(size_t match_length);

  std::array<double, kLongestMatch + 1> chances_{};
  std::vector<int32_t> guess_;
  size_t guess_position_ = 0;
  size_t guess_match_length_ = 0;
};

}  // namespace ortgen
