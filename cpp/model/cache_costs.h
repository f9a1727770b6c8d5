// What a scheduler needs to keep to a memory budget.
#pragma once

#include <cstddef>
#include <vector>

namespace ortgen {

// A pass of this many tokens keeps a CPU busy, and one of the second size a GPU.
inline constexpr size_t kHostPassTokens = 256;
inline constexpr size_t kDevicePassTokens = 4096;

// Memory is counted in tokens: multiples of `bytes_per_token`.
struct CacheCosts {
  // Layers that free what lies behind their window.
  struct Window {
    size_t bytes_per_token;
    size_t most_tokens;  // That they hold for one sequence, between passes.
  };

  size_t bytes_per_token;  // In all layers; 0 if the graph has no cache.
  size_t block_size;       // A sequence takes memory in multiples of this many tokens.
  size_t pass_tokens = kHostPassTokens;
  size_t bytes_per_sequence = 0;  // The most that its recurrent state and snapshots take.
  std::vector<Window> windows;

  // The most memory that a sequence of `length` tokens takes, in whole blocks.
  size_t memory_for(size_t length) const;
  // The longest sequence, up to `limit`, that fits in `memory`.
  size_t longest_in(size_t memory, size_t limit) const;
};

}  // namespace ortgen
