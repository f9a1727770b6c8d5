#include "decoders/paged/paged_sequence.h"

#include <algorithm>
#include <utility>

#include "ops/segment_state.h"

namespace ortgen {
namespace {

// Each step replays the journal. Once that has this many records, it is cheaper to write the state out.
constexpr size_t kLongJournal = 4;

// How far before its end, and before each mark, a sequence keeps a window's blocks. The excess allows a rewind.
size_t kept_tokens(size_t window) { return window + std::clamp<size_t>(window, 32, 256); }

}  // namespace

PagedCache::PagedCache(std::unique_ptr<PagedBackend> owned) : backend(std::move(owned)), layout(backend->layout()) {
  for (size_t pool = 0; pool < layout.pools(); ++pool) pools.emplace_back(*backend, pool, layout.block_bytes(pool));
}

CacheCosts PagedCache::costs() const {
  const size_t block = layout.block_tokens, records = 2 * (kLongJournal + SegmentState::kMostRecords);
  CacheCosts costs{0, block, layout.pass_tokens};
  costs.bytes_per_sequence =
      StateHistory<HeldBlock>::kMostSnapshots * layout.state_bytes + records * layout.record_bytes;
  for (const CacheGroup& group : layout.groups) {
    const size_t bytes = kernels::ceil_div(group.block_bytes, block);
    costs.bytes_per_token += bytes;
    if (group.window > 0)
      costs.windows.push_back({bytes, (1 + Marks::kMost) * (kept_tokens(group.window) + 2 * block)});
  }
  return costs;
}

void PagedCache::trim() noexcept {
  for (BlockPool& pool : pools) pool.trim();
}

PagedSequence::~PagedSequence() {
  for (size_t group = 0; group < tables_.size(); ++group) cache_.pools[group].release(tables_[group]);
  if (is_recurrent()) states_.truncate(0);
  if (--cache_.sequences == 0) cache_.trim();
}

std::unique_ptr<Sequence> PagedSequence::fork() {
  auto child = std::make_unique<PagedSequence>(cache_, conditioning());
  child->length_ = length_;
  child->states_ = states_;
  child->marks_ = marks_;
  for (size_t group = 0; group < tables_.size(); ++group) {
    child->tables_[group] = tables_[group];
    cache_.pools[group].retain(tables_[group]);
  }
  return child;
}

size_t PagedSequence::truncate(size_t length) {
  marks_.drop_after(length);
  if (length < length_) length_ = reach(length);
  if (is_recurrent()) states_.truncate(length_);
  const size_t kept = cache_.blocks_for(length_);
  for (size_t group = 0; group < tables_.size(); ++group) {
    cache_.pools[group].release(std::span(tables_[group]).subspan(kept));
    tables_[group].resize(kept);
  }
  return length_;
}

// The greatest length, up to `length`, at which there is a state and every window is whole.
size_t PagedSequence::reach(size_t length) const {
  const size_t block_tokens = cache_.layout.block_tokens;
  while (true) {
    if (is_recurrent()) length = states_.reach(length);
    const size_t tried = length;
    for (size_t group = 0; group < tables_.size(); ++group) {
      const size_t first = (length - std::min(length, cache_.layout.groups[group].window)) / block_tokens;
      for (size_t index = first; index < cache_.blocks_for(length); ++index) {
        if (tables_[group][index] == kNoBlock) length = index * block_tokens;
      }
    }
    if (length == tried) return length;
  }
}

HostTensor PagedSequence::read_cache(size_t layer, CachePart part) const {
  const std::vector<BlockTable> tables(tables_.begin(), tables_.end());
  std::scoped_lock lock(cache_.backend_mutex);
  return cache_.backend->read(layer, part, tables, length_);
}

// The lengths at which a pass that ends at `end` writes the state. The tokens after the last go into the journal.
std::vector<size_t> PagedSequence::choose_snapshots(size_t end) const {
  std::vector<size_t> lengths;
  for (const size_t mark : marks_.lengths()) {
    if (mark > length_ && mark <= end) lengths.push_back(mark);
  }
  if (end - (lengths.empty() ? length_ : lengths.back()) > SegmentState::kMostRecords) lengths.push_back(end);
  // Before the new tokens, which may be a draft that is about to be refused.
  if (lengths.empty() && states_.last().journal.size() >= kLongJournal) lengths.push_back(length_);
  return lengths;
}

FeedBlocks PagedSequence::prepare(size_t tokens, StateWrites& writes) {
  FeedBlocks blocks{{tables_.begin(), tables_.end()}};
  if (!is_recurrent()) return blocks;
  const size_t end = length_ + tokens;
  const std::vector<size_t> snapshots = choose_snapshots(end);
  if (!snapshots.empty()) states_.prune(marks_, 1);  // First, so that the new snapshot can take an old one's memory.

  StateBlocks& state = blocks.state;
  if (const auto& start = states_.last().state) state.start = start->index;
  for (const auto& record : states_.last().journal) state.journal.push_back(record->index);
  for (const size_t length : snapshots) {
    writes.snapshots.emplace_back(length, std::make_shared<HeldBlock>(cache_.pools[cache_.layout.state_pool()]));
    state.stops.push_back({length - length_, writes.snapshots.back().second->index});
  }
  for (size_t length = snapshots.empty() ? length_ : snapshots.back(); length < end; ++length) {
    writes.records.push_back(std::make_shared<HeldBlock>(cache_.pools[cache_.layout.record_pool()]));
    state.records.push_back(writes.records.back()->index);
  }
  return blocks;
}

void PagedSequence::advance(size_t tokens, StateWrites writes) {
  for (auto& [length, state] : writes.snapshots) states_.add_snapshot(length, std::move(state));
  for (auto& record : writes.records) states_.add_record(std::move(record));
  states_.prune(marks_);
  const size_t blocks_before = cache_.blocks_for(length_);
  length_ += tokens;
  if (cache_.blocks_for(length_) == blocks_before) return;
  for (size_t group = 0; group < tables_.size(); ++group) {
    if (cache_.layout.groups[group].window > 0) free_behind_window(group);
  }
}

void PagedSequence::free_behind_window(size_t group) {
  const size_t block_tokens = cache_.layout.block_tokens, kept = kept_tokens(cache_.layout.groups[group].window);
  std::vector<int32_t>& table = tables_[group];
  for (size_t index = 0; (index + 1) * block_tokens + kept <= length_; ++index) {
    const auto needs_it = [&](size_t mark) {
      return index * block_tokens < mark && mark < (index + 1) * block_tokens + kept;
    };
    if (table[index] == kNoBlock || std::ranges::any_of(marks_.lengths(), needs_it)) continue;
    const int32_t block = std::exchange(table[index], kNoBlock);
    cache_.pools[group].release({&block, 1});
  }
}

}  // namespace ortgen
