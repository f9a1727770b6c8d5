// Which blocks of the paged KV cache are in use. Sequences share them by reference count.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "decoders/paged/backend.h"

namespace ortgen {

// The counts are safe to change from any thread. Growing moves the backend's memory, so `allocate`, `grow_to` and all
// other use of the backend must take turns.
class BlockPool {
 public:
  explicit BlockPool(PagedBackend& backend) : backend_(backend) {}

  // The lowest free blocks, which keeps the touched memory compact.
  std::vector<int32_t> allocate(size_t count);
  void grow_to(size_t blocks);
  void retain(std::span<const int32_t> blocks);
  void release(std::span<const int32_t> blocks) noexcept;
  size_t references(int32_t block) const;
  size_t blocks_in_use() const;

 private:
  void grow(size_t blocks);

  PagedBackend& backend_;
  mutable std::mutex mutex_;
  std::vector<uint32_t> references_;
  std::vector<int32_t> free_;  // A min-heap, with room for every block.
};

}  // namespace ortgen
