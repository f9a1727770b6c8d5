// A bias on attention's scores that depends on the head, and on how far the key is from the query, as in T5 and MPNet.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace ortgen {

class RelativeBias {
 public:
  // `table` is [heads, 2 * reach + 1], by the key's position less the query's, from -reach. Its ends hold for keys that
  // are further away.
  RelativeBias(std::span<const float> table, size_t heads)
      : reach_(static_cast<ptrdiff_t>(table.size() / heads / 2)), stride_(table.size() / heads + 2 * kSpan) {
    for (size_t head = 0, width = table.size() / heads; head < heads; ++head) {
      const std::span<const float> row = table.subspan(head * width, width);
      padded_.insert(padded_.end(), kSpan, row.front());
      padded_.insert(padded_.end(), row.begin(), row.end());
      padded_.insert(padded_.end(), kSpan, row.back());
    }
  }

  // The bias of each position in a span, for the query at `position`.
  const float* of_span(size_t head, size_t position, size_t span) const {
    const ptrdiff_t distance = static_cast<ptrdiff_t>(span) * kSpan - static_cast<ptrdiff_t>(position);
    return padded_.data() + head * stride_ + kSpan + reach_ + std::clamp(distance, -reach_ - kSpan, reach_);
  }

 private:
  static constexpr ptrdiff_t kSpan = kernels::kSpanTokens;

  ptrdiff_t reach_;
  size_t stride_;
  std::vector<float> padded_;  // Each head's row, with its ends repeated for a span on either side.
};

}  // namespace ortgen
