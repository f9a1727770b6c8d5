#include "decoders/paged/block_pool.h"

#include <algorithm>
#include <functional>

namespace ortgen {

void BlockPool::grow(size_t blocks) {
  const size_t before = references_.size();
  free_.reserve(blocks);
  references_.reserve(blocks);
  touched_.resize(blocks);
  backend_.grow(index_, blocks);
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
    touched_[index] = true;
  }
  return blocks;
}

void BlockPool::retain(std::span<const int32_t> blocks) {
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) {
    if (index != kNoBlock) ++references_[index];
  }
}

void BlockPool::release(std::span<const int32_t> blocks) noexcept {
  if (blocks.empty()) return;
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) {
    if (index == kNoBlock || --references_[index] > 0) continue;
    free_.push_back(index);
    std::ranges::push_heap(free_, std::greater{});
  }
}

void BlockPool::trim() noexcept {
  std::scoped_lock lock(mutex_);
  const auto touched = std::ranges::count_if(free_, [&](int32_t index) -> bool { return touched_[index]; });
  if (touched * block_bytes_ <= kIdleBytes) return;
  for (size_t first = 0, end = 0; first < references_.size(); first = ++end) {
    while (end < references_.size() && references_[end] == 0) touched_[end++] = false;
    if (end > first) backend_.discard(index_, first, end - first);
  }
}

size_t BlockPool::references(int32_t index) const {
  std::scoped_lock lock(mutex_);
  return references_[index];
}

size_t BlockPool::bytes_in_use() const {
  std::scoped_lock lock(mutex_);
  return (references_.size() - free_.size()) * block_bytes_;
}

}  // namespace ortgen
