// The recurrent states that a sequence keeps. A state cannot be cut back as a KV cache can, so a sequence returns to an
// earlier snapshot, and is fed the tokens after it again.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "model/marks.h"

namespace ortgen {

// A `Memory` is never written once it is here, so forks share it.
template <class Memory>
class StateHistory {
 public:
  // The last two, and those for the marks.
  static constexpr size_t kMostSnapshots = 2 + Marks::kMost;

  struct Snapshot {
    size_t length = 0;
    std::shared_ptr<const Memory> state;                 // Null at length 0, where the state is zeros.
    std::vector<std::shared_ptr<const Memory>> journal;  // What each later token adds: see ops/segment_state.h.
  };

  const Snapshot& last() const { return snapshots_.back(); }

  // The greatest length, up to `length`, that it can return to.
  size_t reach(size_t length) const {
    const Snapshot& snapshot = snapshots_[index_for(length)];
    return std::min(length, snapshot.length + snapshot.journal.size());
  }

  // `length` is one that it can reach.
  void truncate(size_t length) {
    snapshots_.resize(index_for(length) + 1);
    snapshots_.back().journal.resize(length - last().length);
  }

  void add_snapshot(size_t length, std::shared_ptr<const Memory> state) {
    snapshots_.push_back({length, std::move(state)});
  }
  void add_record(std::shared_ptr<const Memory> record) { snapshots_.back().journal.push_back(std::move(record)); }

  // Keeps the last `recent` snapshots with their journals, and the earlier ones that a mark would go back to.
  void prune(const Marks& marks, size_t recent = 2) {
    for (size_t i = snapshots_.size() - std::min(snapshots_.size(), recent); i-- > 0;) {
      const auto serves = [&](size_t length) { return index_for(length) == i; };
      snapshots_[i].journal.clear();
      if (i > 0 && std::ranges::none_of(marks.lengths(), serves)) snapshots_.erase(snapshots_.begin() + i);
    }
  }

 private:
  size_t index_for(size_t length) const {
    return std::ranges::upper_bound(snapshots_, length, {}, &Snapshot::length) - snapshots_.begin() - 1;
  }

  std::vector<Snapshot> snapshots_{1};  // By length. The first is at 0.
};

}  // namespace ortgen
