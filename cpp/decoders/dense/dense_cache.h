// Where each sequence's keys and values are, for graphs that take a batch's cache as dense tensors.
//
// Sequences that are fed together live in one slab, a row each, and stay there while the batch stays the same. Forking
// and truncating move nothing; whatever must move does so when a sequence is next fed.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "decoders/dense/cache_slab.h"
#include "decoders/dense/dense_state.h"
#include "decoders/state_history.h"
#include "model/decoder.h"

namespace ortgen {

class DenseCache;
struct CacheBatch;

// A row of a batch, shared by a sequence and its forks until one of them is fed.
struct CacheRow {
  std::shared_ptr<CacheBatch> batch;
  size_t index;
};

// A slab and what its rows hold.
struct CacheBatch {
  struct Slot {
    std::weak_ptr<CacheRow> owner;
    size_t first_column = 0;
    // For each token, the number of the write that made it. Rows agree as far as these do, so a beam that takes
    // over another's row copies only the tokens since they parted.
    std::vector<uint64_t> write_ids;
  };

  CacheSlab slab;
  std::vector<Slot> slots;
  bool pinned = false;  // Its buffers are never freed, so a recorded graph may point at them.
  bool busy = false;    // A graph is running on it.
};

class DenseSequence final : public Sequence {
 public:
  DenseSequence(DenseCache& cache, SharedConditioning conditioning)
      : Sequence(std::move(conditioning)), cache_(cache) {}

  size_t length() const override { return length_; }
  std::unique_ptr<Sequence> fork() override { return std::make_unique<DenseSequence>(*this); }
  size_t truncate(size_t length) override;
  void mark(size_t length) override { marks_.add(length); }
  HostTensor read_cache(size_t layer, CachePart part) const override;
  // How many of `tokens` more one run may take. A state is known only where a run ends, so runs end at the marks.
  size_t room_before_mark(size_t tokens) const;

 private:
  friend class DenseCache;
  DenseCache& cache_;
  std::shared_ptr<CacheRow> row_;  // May be null while length_ is 0.
  size_t length_ = 0;
  StateHistory<DenseState> states_;
  Marks marks_;
};

// Safe to use from several threads, on different sequences.
class DenseCache {
 public:
  static constexpr size_t kBlockSize = 64;

  DenseCache(const DecoderContract& contract, std::shared_ptr<Device> device, size_t context_length)
      : contract_(contract), device_(std::move(device)), context_length_(context_length) {}

  // Sole use of a batch that has a row for each sequence, and no other rows, with room for `tokens` more.
  class Lease {
   public:
    Lease(DenseCache& cache, std::span<DenseSequence* const> sequences, size_t tokens, bool pinned);
    ~Lease();
    Lease(const Lease&) = delete;

    // Gives `call` the cache and the recurrent state.
    void bind(GraphCall& call, bool takes_past);
    CacheSlab& slab() const { return batch_->slab; }
    size_t row(size_t i) const { return sequences_[i]->row_->index; }
    size_t first_column(size_t i) const { return batch_->slots[row(i)].first_column; }
    // Call once the run has succeeded.
    void commit();

   private:
    DenseCache& cache_;
    std::span<DenseSequence* const> sequences_;
    size_t tokens_;
    std::shared_ptr<CacheBatch> batch_;
    std::optional<StateRun> states_;
  };

  HostTensor read(const DenseSequence& sequence, size_t layer, CachePart part);
  bool is_recurrent() const { return !contract_.states.empty(); }
  size_t bytes_in_use() const { return bytes_in_use_; }

 private:
  using Sequences = std::span<DenseSequence* const>;

  bool can_stay(Sequences sequences, size_t tokens, bool pinned) const;
  void give_each_a_row(Sequences sequences);
  void move_to_new_batch(Sequences sequences, size_t tokens, bool pinned);
  void evict(const std::shared_ptr<CacheRow>& row);
  static void copy_row(const CacheRow& from, size_t length, CacheBatch& to, size_t index, size_t first_column);
  static void assign_row(DenseSequence& sequence, const std::shared_ptr<CacheBatch>& batch, size_t index);
  size_t capacity_for(size_t length) const;
  std::shared_ptr<CacheBatch> make_batch(size_t rows, size_t columns);
  std::shared_ptr<CacheBatch> pinned_batch(size_t rows, size_t length);

  const DecoderContract& contract_;
  const std::shared_ptr<Device> device_;
  const size_t context_length_;
  std::atomic<size_t> bytes_in_use_ = 0;
  std::atomic<uint64_t> last_write_id_ = 0;
  std::mutex mutex_;  // Guards every CacheRow, and every CacheBatch that is not busy.
  std::condition_variable batch_released_;
  std::vector<std::shared_ptr<CacheBatch>> pinned_;
};

}  // namespace ortgen
