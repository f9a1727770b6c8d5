#include "generation/turn_queue.h"

#include <deque>
#include <utility>

namespace ortgen {

TurnQueue::Place TurnQueue::add(std::list<Turn> turn) {
  const Place place = turn.begin();
  std::list<Group> fresh(1);  // Spliced in last, so that running out of memory changes nothing.
  const auto [entry, is_new] = by_id_.emplace(place->group(), fresh.begin());
  if (is_new) groups_.splice(groups_.end(), fresh);
  entry->second->splice(entry->second->end(), turn);
  ++size_;
  return place;
}

void TurnQueue::erase(Place place) {
  const auto entry = by_id_.find(place->group());
  const auto group = entry->second;
  group->erase(place);
  --size_;
  if (group->empty()) {
    groups_.erase(group);
    by_id_.erase(entry);
  } else if (groups_.size() > batch_size_) {
    groups_.splice(groups_.end(), groups_, group);  // Some group has no place at all, so they take turns.
  }
}

void TurnQueue::visit(const std::function<bool(const Turn&)>& visit) const {
  std::deque<std::pair<Group::const_iterator, Group::const_iterator>> rests;
  const auto show = [&](Group::const_iterator turn, Group::const_iterator end) {
    if (std::next(turn) != end) rests.emplace_back(std::next(turn), end);
    return visit(*turn);
  };
  for (const Group& group : groups_) {
    if (!show(group.begin(), group.end())) return;
  }
  for (; !rests.empty(); rests.pop_front()) {
    if (!show(rests.front().first, rests.front().second)) return;
  }
}

}  // namespace ortgen
