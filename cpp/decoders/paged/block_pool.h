// Which blocks of one pool are in use. Sequences share them by reference count.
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
  // Less unused memory than this is kept, since touching fresh memory would slow down every short request.
  static constexpr size_t kIdleBytes = size_t{16} << 20;

  BlockPool(PagedBackend& backend, size_t index, size_t block_bytes)
      : backend_(backend), index_(index), block_bytes_(block_bytes) {}

  // The lowest free blocks, which keeps the touched memory compact.
  std::vector<int32_t> allocate(size_t count);
  void grow_to(size_t blocks);
  // Both skip kNoBlock.
  void retain(std::span<const int32_t> blocks);
  void release(std::span<const int32_t> blocks) noexcept;
  // Gives back the memory of the free blocks, if that is more than kIdleBytes.
  void trim() noexcept;
  size_t references(int32_t block) const;
  size_t bytes_in_use() const;

 private:
  void grow(size_t blocks);

  PagedBackend& backend_;
  const size_t index_;
  const size_t block_bytes_;
  mutable std::mutex mutex_;
  std::vector<uint32_t> references_;
  std::vector<bool> touched_;  // Since it was last discarded.
  std::vector<int32_t> free_;  // A min-heap, with room for every block.
};

// One reference to one block.
struct HeldBlock {
  explicit HeldBlock(BlockPool& owner) : pool(owner), index(owner.allocate(1).front()) {}
  HeldBlock(const HeldBlock&) = delete;
  ~HeldBlock() { pool.release({&index, 1}); }

  BlockPool& pool;
  const int32_t index;
};

}  // namespace ortgen
