#include "decoders/dense/dense_cache.h"

#include <algorithm>
#include <bit>

namespace ortgen {
namespace {

// Each pinned size costs a recording that is never freed, so there are few sizes.
constexpr size_t kSmallestPinned = 256;

size_t longest(std::span<DenseSequence* const> sequences) {
  size_t length = 0;
  for (const DenseSequence* sequence : sequences) length = std::max(length, sequence->length());
  return length;
}

}  // namespace

size_t DenseSequence::truncate(size_t length) {
  marks_.drop_after(length);
  length_ = std::min(length, length_);
  if (cache_.is_recurrent()) states_.truncate(length_ = states_.reach(length_));
  if (length_ == 0) row_.reset();
  return length_;
}

size_t DenseSequence::room_before_mark(size_t tokens) const {
  const auto next = std::ranges::upper_bound(marks_.lengths(), length_);
  return cache_.is_recurrent() && next != marks_.lengths().end() ? std::min(tokens, *next - length_) : tokens;
}

HostTensor DenseSequence::read_cache(size_t layer, CachePart part) const { return cache_.read(*this, layer, part); }

DenseCache::Lease::Lease(DenseCache& cache, Sequences sequences, size_t tokens, bool pinned)
    : cache_(cache), sequences_(sequences), tokens_(tokens) {
  std::unique_lock lock(cache.mutex_);
  cache.batch_released_.wait(lock, [&] {
    return std::ranges::none_of(sequences, [](const DenseSequence* s) { return s->row_ && s->row_->batch->busy; });
  });
  if (cache.can_stay(sequences, tokens, pinned)) {
    cache.give_each_a_row(sequences);
  } else {
    cache.move_to_new_batch(sequences, tokens, pinned);
  }
  batch_ = sequences.front()->row_->batch;
  for (const DenseSequence* sequence : sequences) {
    // What lay past a truncation is about to be overwritten.
    batch_->slots[sequence->row_->index].write_ids.resize(sequence->length_);
  }
  batch_->busy = true;
}

DenseCache::Lease::~Lease() {
  std::scoped_lock lock(cache_.mutex_);
  batch_->busy = false;
  batch_.reset();
  cache_.batch_released_.notify_all();
}

void DenseCache::Lease::bind(GraphCall& call, bool takes_past) {
  batch_->slab.bind(call, tokens_, takes_past);
  if (!cache_.is_recurrent()) return;
  std::vector<StateRun::Shared> starts(sequences_.size());
  for (size_t i = 0; i < sequences_.size(); ++i) starts[row(i)] = sequences_[i]->states_.last().state;
  states_.emplace(cache_.contract_, cache_.device_, starts, cache_.bytes_in_use_).bind(call);
}

void DenseCache::Lease::commit() {
  for (size_t i = 0; states_ && i < sequences_.size(); ++i) {
    DenseSequence& sequence = *sequences_[i];
    sequence.states_.add_snapshot(sequence.length_ + tokens_, states_->result(row(i)));
    sequence.states_.prune(sequence.marks_);
  }
  for (size_t i = 0; i < sequences_.size(); ++i) {
    batch_->slots[row(i)].write_ids.resize(sequences_[i]->length_ + tokens_, ++cache_.last_write_id_);
  }
  batch_->slab.advance(tokens_);
  for (DenseSequence* sequence : sequences_) sequence->length_ += tokens_;
}

HostTensor DenseCache::read(const DenseSequence& sequence, size_t layer, CachePart part) {
  if (!sequence.row_) return make_batch(1, 0)->slab.read(layer, part, {});
  const CacheRow& row = *sequence.row_;
  std::unique_lock lock(mutex_);
  batch_released_.wait(lock, [&] { return !row.batch->busy; });
  return row.batch->slab.read(layer, part, {row.index, row.batch->slots[row.index].first_column, sequence.length_});
}

bool DenseCache::can_stay(Sequences sequences, size_t tokens, bool pinned) const {
  if (!sequences.front()->row_) return false;
  const CacheBatch& batch = *sequences.front()->row_->batch;
  const size_t columns = batch.slab.columns();
  if (batch.slab.rows() != sequences.size() || (pinned && !batch.pinned)) return false;
  // Padding that no row needs any more would only grow.
  if (!contract_.in_place && longest(sequences) != columns) return false;
  return std::ranges::all_of(sequences, [&](const DenseSequence* sequence) {
    if (!sequence->row_ || sequence->row_->batch.get() != &batch) return false;
    const size_t end = batch.slots[sequence->row_->index].first_column + sequence->length_;
    return contract_.in_place ? end + tokens <= columns : end == columns;
  });
}

// The sequences are all in one batch that has as many rows, but forks may share a row with each other or with
// sequences that are not being fed.
void DenseCache::give_each_a_row(Sequences sequences) {
  const std::shared_ptr<CacheBatch> batch = sequences.front()->row_->batch;
  std::vector<std::vector<DenseSequence*>> fed(sequences.size());  // By row.
  for (DenseSequence* sequence : sequences) fed[sequence->row_->index].push_back(sequence);

  for (size_t index = 0; index < fed.size(); ++index) {
    const std::shared_ptr<CacheRow> owner = batch->slots[index].owner.lock();
    if (!owner || static_cast<size_t>(owner.use_count()) == fed[index].size() + 1) continue;
    evict(owner);
    if (fed[index].empty()) continue;
    assign_row(*fed[index].front(), batch, index);
    for (DenseSequence* sequence : fed[index]) sequence->row_ = fed[index].front()->row_;
  }

  size_t free = 0;
  for (size_t index = 0; index < fed.size(); ++index) {
    for (size_t i = 1; i < fed[index].size(); ++i) {
      while (!fed[free].empty()) ++free;
      DenseSequence& sequence = *fed[index][i];
      copy_row(*sequence.row_, sequence.length_, *batch, free, batch->slots[index].first_column);
      assign_row(sequence, batch, free++);
    }
  }
}

void DenseCache::move_to_new_batch(Sequences sequences, size_t tokens, bool pinned) {
  const size_t length = longest(sequences), rows = sequences.size();
  const std::shared_ptr<CacheBatch> batch =
      pinned ? pinned_batch(rows, length + tokens)
             : make_batch(rows, contract_.in_place ? capacity_for(length + tokens) : length);
  std::vector<std::shared_ptr<CacheBatch>> left;
  for (size_t index = 0; index < rows; ++index) {
    DenseSequence& sequence = *sequences[index];
    // A graph that appends to the past needs every row to end at the last column.
    const size_t first_column = contract_.in_place ? 0 : length - sequence.length_;
    batch->slots[index].first_column = first_column;
    if (sequence.row_) {
      copy_row(*sequence.row_, sequence.length_, *batch, index, first_column);
      if (sequence.row_->batch->slab.rows() > 1) left.push_back(sequence.row_->batch);
    }
    assign_row(sequence, batch, index);
  }
  // Otherwise one finished row would keep a whole batch's memory.
  for (const std::shared_ptr<CacheBatch>& old : left) {
    for (CacheBatch::Slot& slot : old->slots) {
      if (const std::shared_ptr<CacheRow> owner = slot.owner.lock()) evict(owner);
    }
  }
}

// Moves a row, with all who share it, to a batch of its own. Its old slot keeps its contents.
void DenseCache::evict(const std::shared_ptr<CacheRow>& row) {
  CacheBatch::Slot& slot = row->batch->slots[row->index];
  const size_t length = slot.write_ids.size();
  const std::shared_ptr<CacheBatch> batch = make_batch(1, contract_.in_place ? capacity_for(length) : length);
  copy_row(*row, length, *batch, 0, 0);
  slot.owner.reset();
  batch->slots.front().owner = row;
  *row = {batch, 0};
}

void DenseCache::copy_row(const CacheRow& from, size_t length, CacheBatch& to, size_t index, size_t first_column) {
  const CacheBatch::Slot& source = from.batch->slots[from.index];
  CacheBatch::Slot& target = to.slots[index];
  const std::span<const uint64_t> write_ids = std::span(source.write_ids).first(length);
  if (target.first_column != first_column) target.write_ids.clear();
  const size_t shared = std::ranges::mismatch(write_ids, target.write_ids).in1 - write_ids.begin();
  target.write_ids.resize(shared);
  target.first_column = first_column;
  to.slab.copy(from.batch->slab, {from.index, source.first_column + shared, length - shared}, index,
               first_column + shared);
  target.write_ids.insert(target.write_ids.end(), write_ids.begin() + shared, write_ids.end());
}

void DenseCache::assign_row(DenseSequence& sequence, const std::shared_ptr<CacheBatch>& batch, size_t index) {
  sequence.row_ = std::make_shared<CacheRow>(CacheRow{batch, index});
  batch->slots[index].owner = sequence.row_;
}

// Growing by a quarter keeps the total copied linear in the length, with little left unused.
size_t DenseCache::capacity_for(size_t length) const {
  const size_t roomy = (length + length / 4) / kBlockSize * kBlockSize + kBlockSize;
  return std::max(length, std::min(roomy, context_length_));
}

std::shared_ptr<CacheBatch> DenseCache::make_batch(size_t rows, size_t columns) {
  return std::shared_ptr<CacheBatch>(
      new CacheBatch{CacheSlab(contract_, device_, rows, columns, bytes_in_use_), std::vector<CacheBatch::Slot>(rows)});
}

std::shared_ptr<CacheBatch> DenseCache::pinned_batch(size_t rows, size_t length) {
  const size_t columns = std::max(length, std::min(std::bit_ceil(std::max(length, kSmallestPinned)), context_length_));
  for (const std::shared_ptr<CacheBatch>& batch : pinned_) {
    if (batch.use_count() == 1 && batch->slab.rows() == rows && batch->slab.columns() == columns) return batch;
  }
  pinned_.push_back(make_batch(rows, columns));
  pinned_.back()->pinned = true;
  return pinned_.back();
}

}  // namespace ortgen
