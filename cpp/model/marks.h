// The few lengths to which a sequence expects to be truncated. See Sequence::mark.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace ortgen {

class Marks {
 public:
  // Each holds a state or a window. Two serve a chat: the end of a shared preamble, and of the latest prompt.
  static constexpr size_t kMost = 2;

  // In rising order.
  const std::vector<size_t>& lengths() const { return lengths_; }

  // If there are then too many, it drops the older mark that takes the fewest tokens to reach from the one before it.
  void add(size_t length) {
    if (length == 0 || std::ranges::binary_search(lengths_, length)) return;
    lengths_.insert(std::ranges::upper_bound(lengths_, length), length);
    if (lengths_.size() <= kMost) return;
    const auto worth = [&](size_t i) { return lengths_[i] - (i > 0 ? lengths_[i - 1] : 0); };
    size_t cheapest = lengths_.front() == length ? 1 : 0;
    for (size_t i = cheapest + 1; i < lengths_.size(); ++i) {
      if (lengths_[i] != length && worth(i) < worth(cheapest)) cheapest = i;
    }
    lengths_.erase(lengths_.begin() + static_cast<std::ptrdiff_t>(cheapest));
  }

  void drop_after(size_t length) { lengths_.erase(std::ranges::upper_bound(lengths_, length), lengths_.end()); }

 private:
  std::vector<size_t> lengths_;
};

}  // namespace ortgen
