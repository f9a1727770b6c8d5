// A sequence of the paged decoder: its block tables and recurrent states, and what it keeps of them.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "decoders/paged/block_pool.h"
#include "decoders/state_history.h"

namespace ortgen {

// What the sequences of one decoder share.
struct PagedCache {
  explicit PagedCache(std::unique_ptr<PagedBackend> owned);

  size_t blocks_for(size_t tokens) const { return kernels::ceil_div(tokens, layout.block_tokens); }
  CacheCosts costs() const;
  void trim() noexcept;

  const std::unique_ptr<PagedBackend> backend;
  const PagedLayout layout;
  std::deque<BlockPool> pools;
  std::mutex backend_mutex;
  std::atomic<size_t> sequences = 0;  // When the last goes, so does the spare memory.
};

// The states and records that a pass will write for one sequence.
struct StateWrites {
  std::vector<std::pair<size_t, std::shared_ptr<const HeldBlock>>> snapshots;  // Each with its length.
  std::vector<std::shared_ptr<const HeldBlock>> records;
};

class PagedSequence final : public Sequence {
 public:
  PagedSequence(PagedCache& cache, SharedConditioning conditioning)
      : Sequence(std::move(conditioning)), cache_(cache), tables_(cache.layout.groups.size()) {
    ++cache.sequences;
  }
  ~PagedSequence() override;

  size_t length() const override { return length_; }
  std::unique_ptr<Sequence> fork() override;
  size_t truncate(size_t length) override;
  void mark(size_t length) override { marks_.add(length); }
  HostTensor read_cache(size_t layer, CachePart part) const override;

  // For the decoder, which holds the backend's mutex. The sequence owns a reference to each block of its tables.
  std::vector<int32_t>& table(size_t group) { return tables_[group]; }
  // Takes the blocks that `tokens` more will write their state to, and returns them with all that the pass will read.
  FeedBlocks prepare(size_t tokens, StateWrites& writes);
  // After that pass has succeeded.
  void advance(size_t tokens, StateWrites writes);

 private:
  bool is_recurrent() const { return cache_.layout.state_bytes > 0; }
  size_t reach(size_t length) const;
  std::vector<size_t> choose_snapshots(size_t end) const;
  void free_behind_window(size_t group);

  PagedCache& cache_;
  size_t length_ = 0;
  std::vector<std::vector<int32_t>> tables_;  // By cache group.
  StateHistory<HeldBlock> states_;
  Marks marks_;
};

}  // namespace ortgen
