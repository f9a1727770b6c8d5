#include "generation/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "generation/scheduler.h"
#include "model/conditioning.h"

namespace ortgen {
namespace {

// A dense decoder may copy a forked cache whole, and computing one token takes about as long as copying this many.
constexpr size_t kTokensCopiedPerComputed = 64;

}  // namespace

bool reuse_cache(Row& row, const Row& source, size_t max_length) {
  const size_t length = std::min({shared_length(row, source), source.cached(), max_length});
  if (length <= row.cached() || (length - row.cached()) * kTokensCopiedPerComputed < source.cached()) return false;
  Row branch = source.branch(length, length);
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
  const auto shared = [&](const Entry& entry) { return entry.owner == owner ? shared_length(entry.row, row) : 0; };
  const auto best = std::ranges::max_element(entries_, {}, shared);
  if (best == entries_.end() || best->owner != owner || !reuse_cache(row, best->row, max_length)) return;
  if (row.cached() == best->row.length()) {
    entries_.erase(best);  // The row holds all of it now, and will bring it back longer.
  } else {
    entries_.splice(entries_.begin(), entries_, best);
  }
}

void PrefixCache::erase(uint64_t owner) {
  entries_.remove_if([&](const Entry& entry) { return entry.owner == owner; });
}

void PrefixCache::shrink_to(size_t tokens) {
  while (this->tokens() > tokens) entries_.pop_back();
}

size_t PrefixCache::tokens() const {
  size_t total = 0;
  for (const Entry& entry : entries_) {
    total += round_up(entry.row.length(), std::max<size_t>(costs_.block_size, 1));
    if (const auto& conditioning = entry.row.conditioning()) {
      total += conditioning->bytes() / std::max<size_t>(costs_.bytes_per_token, 1);
    }
  }
  return total;
}

}  // namespace ortgen
