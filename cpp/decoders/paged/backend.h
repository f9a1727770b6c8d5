// What the paged decoder needs of the place where a model runs: memory for blocks, and a pass over them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "model/decoder.h"
#include "ops/batch_plan.h"

namespace ortgen {

struct BlockCopy {
  int32_t from;
  int32_t to;
  size_t tokens;  // The leading positions that must arrive.
};

// Used by one thread at a time.
class PagedBackend {
 public:
  virtual ~PagedBackend() = default;
  virtual CacheCosts costs() const = 0;
  // Makes room for `blocks` in all, and keeps those that there are. If it throws, nothing has changed.
  virtual void grow(size_t blocks) = 0;
  // Whether that is so slow that it should be done before the blocks are needed.
  virtual bool grows_slowly() const = 0;
  // No block is in use. Returns whether it gave up all its memory.
  virtual bool release() noexcept = 0;
  virtual void copy(std::span<const BlockCopy> copies) = 0;
  // See Sequence::read_cache.
  virtual HostTensor read(size_t layer, CachePart part, BlockTable blocks, size_t length) = 0;
  // See Decoder::forward. Each table has room for its feed. The sequences' lengths are left as they are.
  virtual Logits run(std::span<const Feed> feeds, std::span<const BlockTable> tables, RunContext& context) = 0;
};

}  // namespace ortgen
