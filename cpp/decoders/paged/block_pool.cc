#include "decoders/paged/block_pool.h"

#include <algorithm>
#include <functional>

namespace ortgen {
namespace {

// An idle pool larger than this goes back to the operating system.
constexpr size_t kIdleBytes = size_t{32} << 20;

}  // namespace

void BlockPool::grow() {
  const size_t before = capacity(), after = before + before / 2 + 4;
  memory_.grow_to(after * block_bytes_);
  free_.reserve(after);
  references_.resize(after);
  for (size_t index = before; index < after; ++index) free_.push_back(static_cast<int32_t>(index));
}

int32_t BlockPool::allocate() {
  std::scoped_lock lock(mutex_);
  if (free_.empty()) grow();
  std::ranges::pop_heap(free_, std::greater{});
  const int32_t index = free_.back();
  free_.pop_back();
  references_[index] = 1;
  return index;
}

void BlockPool::retain(std::span<const int32_t> blocks) {
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) ++references_[index];
}

void BlockPool::release(std::span<const int32_t> blocks) noexcept {
  std::scoped_lock lock(mutex_);
  for (const int32_t index : blocks) {
    if (--references_[index] > 0) continue;
    free_.push_back(index);
    std::ranges::push_heap(free_, std::greater{});
  }
  if (free_.size() == capacity() && memory_.size() > kIdleBytes) {
    free_.clear();
    references_.clear();
    memory_.release();
  }
}

bool BlockPool::is_shared(int32_t index) const {
  std::scoped_lock lock(mutex_);
  return references_[index] > 1;
}

size_t BlockPool::blocks_in_use() const {
  std::scoped_lock lock(mutex_);
  return capacity() - free_.size();
}

}  // namespace ortgen
