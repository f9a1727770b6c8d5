// The paged KV cache in a device's memory, as PagedAttention takes it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "decoders/paged/backend.h"
#include "runtime/session.h"

namespace ortgen {

// On CUDA, PagedAttention reads prompts three times as slowly from blocks of 32.
inline constexpr size_t kDeviceBlockTokens = 256;
// The first block in memory is no sequence's. Filler rows write to it, and the padding of a block table names it.
inline constexpr int32_t kSpareBlock = 0;
inline int32_t stored_block(int32_t block) { return block + 1; }

// The members are those of PagedBackend.
class DeviceCache {
 public:
  // One layer's keys or values, as [blocks, kDeviceBlockTokens, heads, head_size].
  struct Tensor {
    std::string input;
    std::string output;  // To be bound to the same memory.
    ElementType type;
    size_t heads;
    size_t head_size;
    Buffer buffer;

    size_t width() const { return heads * head_size; }
    DevicePointer pointer() const { return {buffer.data(), type}; }
  };

  explicit DeviceCache(const Session& session);

  const std::vector<Tensor>& tensors() const { return tensors_; }
  Ort::Value view(const Tensor& tensor) const;
  size_t bytes_per_token() const;

  void grow(size_t blocks);
  void copy(std::span<const BlockCopy> copies);
  HostTensor read(size_t layer, CachePart part, BlockTable blocks, size_t length);

 private:
  size_t slots() const { return stored_blocks_ * kDeviceBlockTokens; }

  std::shared_ptr<Device> device_;
  std::vector<Tensor> tensors_;
  size_t stored_blocks_ = 0;
};

}  // namespace ortgen
