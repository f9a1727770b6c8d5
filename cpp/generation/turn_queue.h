// The turns under way, in the order in which they are offered a place in the batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>

#include "generation/turn.h"

namespace ortgen {

// A group is the turns that one caller waits for, such as the choices of one HTTP request. Groups share the batch
// evenly: each one's first turn comes before any second turn. Among equals, the older comes first.
class TurnQueue {
 public:
  using Place = std::list<Turn>::iterator;

  explicit TurnQueue(size_t batch_size) : batch_size_(batch_size) {}

  // Takes the one turn in `turn`. It comes in a list because a Turn cannot move.
  Place add(std::list<Turn> turn);
  void erase(Place place);
  size_t size() const { return size_; }
  // Shows the turns in order, until `visit` returns false.
  void visit(const std::function<bool(const Turn&)>& visit) const;

 private:
  using Group = std::list<Turn>;  // Never empty.

  size_t batch_size_;
  size_t size_ = 0;
  std::list<Group> groups_;
  std::map<int64_t, std::list<Group>::iterator> by_id_;
};

}  // namespace ortgen
