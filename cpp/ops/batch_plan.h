// Which rows a run holds, from which sequences, and where those keep what they remember.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/cache_layout.h"

namespace ortgen {

struct CrossWeights;         // ops/cross_weights.h
struct SegmentConditioning;  // ops/segment_conditioning.h
struct SegmentState;         // ops/segment_state.h

// A sequence's blocks in one cache group: entry i holds the 32 positions from 32 * i. An entry that lies wholly behind
// the group's window may be kNoBlock, so an operation must touch no block in which it sees no position.
using BlockTable = std::span<const int32_t>;
inline constexpr int32_t kNoBlock = -1;

// The memory of one cache group.
struct PoolView {
  std::byte* data;
  size_t block_bytes;  // From one block to the next.
};

// One layer's cache, for one sequence.
struct LayerPages {
  std::byte* pool;
  size_t block_bytes;
  const int32_t* blocks;

  // Add LayerCache::page_offset to reach a head's page.
  std::byte* block_of(size_t position) const { return pool + blocks[position / kernels::kPageTokens] * block_bytes; }
};

// It borrows all that it points to. See TunedProgram::run.
class BatchPlan {
 public:
  // Consecutive rows of one sequence. An encoder's have no past, tables or state.
  struct Segment {
    size_t rows;                                        // At least 1.
    size_t logit_rows = 0;                              // How many of the last need logits.
    size_t past = 0;                                    // The position of the first.
    std::span<const int32_t> tokens;                    // One for each row; none if the rows are not tokens.
    std::span<const BlockTable> tables;                 // By cache group, with room for the new positions.
    const SegmentState* state = nullptr;                // Null unless the model has recurrent layers.
    const SegmentConditioning* conditioning = nullptr;  // May be null.
    CrossWeights* cross_weights = nullptr;              // Null unless they are wanted.
    size_t first_row = 0;                               // In the flat list of all segments' rows; set by `add`.
  };

  // `pools` are by cache group.
  explicit BatchPlan(std::vector<PoolView> pools = {}) : pools_(std::move(pools)) {}

  void add(const Segment& segment) {
    segments_.emplace_back(segment).first_row = rows_;
    rows_ += segment.rows;
    logit_rows_ += segment.logit_rows;
  }

  const std::vector<Segment>& segments() const { return segments_; }
  size_t rows() const { return rows_; }
  size_t logit_rows() const { return logit_rows_; }

  const Segment& segment_of(size_t row) const {
    return *(std::ranges::upper_bound(segments_, row, {}, &Segment::first_row) - 1);
  }

  LayerPages pages(const LayerCache& layer, const Segment& segment) const {
    const PoolView& pool = pools_[layer.group];
    return {pool.data, pool.block_bytes, segment.tables[layer.group].data()};
  }

 private:
  std::vector<PoolView> pools_;
  std::vector<Segment> segments_;
  size_t rows_ = 0;
  size_t logit_rows_ = 0;
};

}  // namespace ortgen
