// What the paged decoder needs of the place where a model runs: memory for blocks, and a pass over them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "ops/batch_plan.h"

namespace ortgen {

// Memory comes in pools, each with blocks of one size: a pool for each cache group, then one of recurrent states and
// one of their records.
struct PagedLayout {
  size_t block_tokens;
  size_t pass_tokens;
  std::vector<CacheGroup> groups;
  size_t state_bytes = 0;
  size_t record_bytes = 0;

  size_t state_pool() const { return groups.size(); }
  size_t record_pool() const { return groups.size() + 1; }
  size_t pools() const { return groups.size() + 2; }
  size_t block_bytes(size_t pool) const {
    return pool < groups.size() ? groups[pool].block_bytes : pool == state_pool() ? state_bytes : record_bytes;
  }
};

// A SegmentState, as blocks of those last two pools.
struct StateBlocks {
  struct Stop {
    size_t rows;
    int32_t block;
  };

  int32_t start = kNoBlock;
  std::vector<int32_t> journal;
  std::vector<Stop> stops;
  std::vector<int32_t> records;
};

// The blocks that one feed reads and writes.
struct FeedBlocks {
  std::vector<BlockTable> tables;  // By cache group, with room for the feed.
  StateBlocks state;
};

struct BlockCopy {
  int32_t from;
  int32_t to;
  size_t tokens;  // The leading positions that must arrive.
};

// Used by one thread at a time, but for `discard`.
class PagedBackend {
 public:
  virtual ~PagedBackend() = default;
  virtual PagedLayout layout() const = 0;
  // Makes room for `blocks` in all, and keeps those that there are. If it throws, nothing has changed.
  virtual void grow(size_t pool, size_t blocks) = 0;
  // Whether that is so slow that it should be done before the blocks are needed.
  virtual bool grows_slowly() const = 0;
  // The contents of these blocks are not needed, so their memory may go back to the system until they are next written.
  // It may be called during a pass, but not while the pool grows.
  virtual void discard(size_t /*pool*/, size_t /*first*/, size_t /*count*/) noexcept {}
  // The same for the memory that passes work in.
  virtual void discard_scratch() {}
  virtual void copy(size_t pool, std::span<const BlockCopy> copies) = 0;
  // See Sequence::read_cache. `tables` are by cache group.
  virtual HostTensor read(size_t layer, CachePart part, std::span<const BlockTable> tables, size_t length) = 0;
  // See Decoder::forward. The sequences' lengths are left as they are.
  virtual Logits run(std::span<const Feed> feeds, std::span<const FeedBlocks> blocks, RunContext& context) = 0;
};

}  // namespace ortgen
