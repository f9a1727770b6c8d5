#include "model/cache_costs.h"

#include <algorithm>
#include <ranges>

#include "kernels/matrix.h"

namespace ortgen {

size_t CacheCosts::memory_for(size_t length) const {
  const size_t block = std::max<size_t>(block_size, 1), tokens = kernels::round_up(length, block);
  if (length == 0 || bytes_per_token == 0) return tokens;
  size_t bytes = bytes_per_sequence + tokens * bytes_per_token;
  for (const Window& window : windows) {
    bytes -= (tokens - std::min(tokens, window.most_tokens + pass_tokens)) * window.bytes_per_token;
  }
  return kernels::ceil_div(bytes, block * bytes_per_token) * block;
}

size_t CacheCosts::longest_in(size_t memory, size_t limit) const {
  const auto lengths = std::views::iota(size_t{1}, limit + 1);
  const auto fits = [&](size_t length) { return memory_for(length) <= memory; };
  return static_cast<size_t>(std::ranges::partition_point(lengths, fits) - lengths.begin());
}

}  // namespace ortgen
