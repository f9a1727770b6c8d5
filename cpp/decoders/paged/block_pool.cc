#include "decoders/paged/block_pool.h"

#include <algorithm>
#include <functional>

namespace ortgen {

void BlockPool::grow(size_t blocks) {
  const size_t before = references_.size();
  free_.reserve(blocks);
  references_.reserve(blocks);
  backend_.grow(blocks);
  references_.resize(blocks);
  for (size_t index = before; index < blocks; ++index) free_.push_back(static_cast<int32_t>(index));
}

void BlockPool::grow_to(size_t blocks) {
  std::scoped_lock lock(mutex_);
  if (blocks > references_.size()) grow(blocks);
}

std::vector<int32_t> BlockPool::allocate(size_t count) {
  std::vector<int32_t> blocks(count);
  std::scoped_lock lock(mutex_);
  if (const size_t capacity = references_.size(); count > free_.size()) {
    grow(capacity + std::max(capacity / 2 + 4, count - free_.size()));
  }
  for (int32_t& index : blocks) {
    std::ranges::pop_heap(free_, std::greater{});
    index = free_.back();
    free_.pop_back();
    references_[index] = 1;
  }
  return blocks;
}

void BlockPool::retain(std::span<const int32_t> blocks) {
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) ++references_[index];
}

void BlockPool::release(std::span<const int32_t> blocks) noexcept {
  if (blocks.empty()) return;
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) {
    if (--references_[index] > 0) continue;
    free_.push_back(index);
    std::ranges::push_heap(free_, std::greater{});
  }
  if (free_.size() == references_.size() && backend_.release()) {
    free_.clear();
    references_.clear();
  }
}

size_t BlockPool::references(int32_t index) const {
  std::scoped_lock lock(mutex_);
  return references_[index];
}

size_t BlockPool::blocks_in_use() const {
  std::scoped_lock lock(mutex_);
  return references_.size() - free_.size();
}

}  // namespace ortgen
