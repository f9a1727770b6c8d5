// The memory behind the paged KV cache: equal blocks, shared by reference count.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "ops/mapped_memory.h"

namespace ortgen {

// The counts are safe to change from any thread. The memory moves when allocate grows it, so allocate and all use of
// the memory must take turns.
class BlockPool {
 public:
  explicit BlockPool(size_t block_bytes) : block_bytes_(block_bytes) {}

  // The lowest free block, which keeps the touched memory compact.
  int32_t allocate();
  void retain(std::span<const int32_t> blocks);
  void release(std::span<const int32_t> blocks) noexcept;
  bool is_shared(int32_t block) const;
  size_t blocks_in_use() const;

  // Valid while the caller holds a block.
  size_t capacity() const { return references_.size(); }
  std::byte* block(int32_t index) const { return memory_.data() + index * block_bytes_; }
  size_t block_bytes() const { return block_bytes_; }

 private:
  void grow();

  const size_t block_bytes_;
  mutable std::mutex mutex_;
  MappedMemory memory_;
  std::vector<uint32_t> references_;
  std::vector<int32_t> free_;  // A min-heap, with room for every block.
};

}  // namespace ortgen
