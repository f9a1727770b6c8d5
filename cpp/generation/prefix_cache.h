// The caches of turns that have stopped running, kept for later prompts that start with the same tokens, under
// the same conditioning.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <span>

#include "generation/row.h"

namespace ortgen {

// Gives `row` a fork of `source`'s cache, up to `max_length` tokens, if that gains on what it has. Returns whether so.
// Where a cache that cannot go back to every length falls short, it marks the place where the two part, for next time.
bool reuse_cache(Row& row, Row& source, size_t max_length);

// Few enough entries that comparing their tokens costs less than hashing would.
class PrefixCache {
 public:
  static constexpr size_t kMaxEntries = 64;

  explicit PrefixCache(CacheCosts costs) : costs_(std::move(costs)) {}

  // Takes the cache out of `row`. Only rows of the same `owner` will be given it.
  void store(Row& row, uint64_t owner);
  // reuse_cache() from the entry that shares the most with `row`.
  void restore(Row& row, uint64_t owner, size_t max_length);
  void erase(uint64_t owner);
  // Drops the entries that were used longest ago.
  void shrink_to(size_t tokens, size_t least_entries = 0);
  // The memory held, in tokens: the most that the caches take, and the conditionings. Shared blocks count for each.
  size_t tokens() const;

 private:
  struct Entry {
    Row row;
    uint64_t owner;
  };

  CacheCosts costs_;
  std::list<Entry> entries_;  // The most recently used first.
};

}  // namespace ortgen
