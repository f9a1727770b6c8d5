#include "generation/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "model/conditioning.h"

namespace ortgen {
namespace {

// A dense decoder may copy a forked cache whole, and computing one token takes about as long as copying this many.
constexpr size_t kTokensCopiedPerComputed = 64;
// A mark may cost a snapshot of a recurrent state, so it must save this many tokens.
constexpr size_t kWorthMarking = 16;

}  // namespace

bool reuse_cache(Row& row, Row& source, size_t max_length) {
  const size_t shared = std::min(shared_length(row, source), max_length), length = std::min(shared, source.cached());
  const bool is_worth_marking = shared >= row.cached() + kWorthMarking;
  if (is_worth_marking && shared > source.cached() && &source != &row) source.mark(shared);
  if (length <= row.cached() || (length - row.cached()) * kTokensCopiedPerComputed < source.cached()) return false;
  Row branch = source.branch(length, length);
  if (branch.cached() + kWorthMarking <= length && is_worth_marking) row.mark(shared);
  if (branch.cached() <= row.cached()) return false;  // The fork kept less than it was asked to.
  row.exchange_cache(branch.exchange_cache(nullptr));
  return true;
}

void PrefixCache::store(Row& row, uint64_t owner) {
  std::unique_ptr<Sequence> cache = row.exchange_cache(nullptr);
  if (!cache || cache->length() == 0) return;
  Row kept(row.tokens().first(cache->length()), cache->conditioning());
  kept.exchange_cache(std::move(cache));
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const size_t shared = entry->owner == owner ? shared_length(entry->row, kept) : 0;
    if (shared == kept.length()) return entries_.splice(entries_.begin(), entries_, entry);
    entry = shared == entry->row.length() ? entries_.erase(entry) : std::next(entry);
  }
  entries_.push_front({std::move(kept), owner});
  if (entries_.size() > kMaxEntries) entries_.pop_back();
}

void PrefixCache::restore(Row& row, uint64_t owner, size_t max_length) {
  std::vector<std::pair<size_t, std::list<Entry>::iterator>> candidates;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->owner == owner) candidates.emplace_back(shared_length(entry->row, row), entry);
  }
  std::ranges::stable_sort(candidates, std::greater{}, [](const auto& candidate) { return candidate.first; });
  // The one that shares the most may have no snapshot there, so the others are tried while they could gain.
  auto best = entries_.end();
  for (const auto& [shared, entry] : candidates) {
    if (std::min(shared, max_length) <= row.cached()) break;
    if (reuse_cache(row, entry->row, max_length)) best = entry;
  }
  if (best == entries_.end()) return;
  if (row.cached() == best->row.length()) {
    entries_.erase(best);  // The row holds all of it now, and will bring it back longer.
  } else {
    entries_.splice(entries_.begin(), entries_, best);
  }
}

void PrefixCache::erase(uint64_t owner) {
  entries_.remove_if([&](const Entry& entry) { return entry.owner == owner; });
}

void PrefixCache::shrink_to(size_t tokens, size_t least_entries) {
  while (entries_.size() > least_entries && this->tokens() > tokens) entries_.pop_back();
}

size_t PrefixCache::tokens() const {
  size_t total = 0;
  for (const Entry& entry : entries_) {
    total += costs_.memory_for(entry.row.length());
    if (const auto& conditioning = entry.row.conditioning()) {
      total += conditioning->bytes() / std::max<size_t>(costs_.bytes_per_token, 1);
    }
  }
  return total;
}

}  // namespace ortgen
