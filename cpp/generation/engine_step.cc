// The Engine's step: admit, reuse prefixes, draft, run one pass, and turn the logits into events.
#include <exception>
#include <ranges>
#include <utility>

#include "generation/engine.h"

namespace ortgen {

void Engine::step() {
  if (!events_.empty() || turns_.empty()) return;
  const std::vector<Turn*> admitted = admit();
  const size_t room = scheduler_.draft_room(admitted.size());
  std::vector<uint64_t> requests;
  for (Turn* turn : admitted) requests.push_back(turn->ids().request);
  // A turn may fail, and be destroyed, at each stage.
  const auto still_running = [&] {
    std::vector<Turn*> turns;
    for (const uint64_t request : requests) {
      if (Turn* turn = find(request).turn()) turns.push_back(turn);
    }
    return turns;
  };

  for (Turn* turn : admitted) isolate(*turn, [&] { turn->draft(room, admitted.size()); });
  feed(still_running());
  for (Turn* turn : still_running()) isolate(*turn, [&] { deliver(*turn); });
}

Scheduler::Admission Engine::admission() const {
  std::vector<size_t> lengths;
  for (const Turn& turn : turns_ | std::views::take(scheduler_.max_batch_size)) lengths.push_back(turn.cache_needed());
  return scheduler_.admit(lengths);
}

std::vector<Turn*> Engine::admit() {
  const auto [count, cache_tokens] = admission();
  std::vector<Turn*> running;
  for (Turn& turn : turns_ | std::views::take(scheduler_.max_batch_size)) {
    if (running.size() < count) {
      running.push_back(&turn);
    } else if (turn.row().cached() > 0) {
      // A pre-empted turn finds its cache here when it runs again, unless the memory was needed meanwhile.
      prefixes_.store(turn.row(), cache_owner(turn));
      ++totals_.preemptions;
    }
  }
  for (Turn* turn : running) reuse_prefix(*turn, running);
  prefixes_.shrink_to(scheduler_.max_cache_tokens - cache_tokens);
  return running;
}

// Tried at every step of a prefill, so that turns which arrive together follow the first through what they share.
void Engine::reuse_prefix(Turn& turn, std::span<Turn* const> running) {
  const size_t before = turn.row().cached(), reusable = turn.reusable_length();
  if (before >= reusable) return;
  prefixes_.restore(turn.row(), cache_owner(turn), reusable);
  for (Turn* other : running) {
    if (other != &turn && options_.prefix_cache) reuse_cache(turn.row(), other->row(), reusable);
  }
  totals_.cached_prompt_tokens += turn.count_reuse(before);
}

void Engine::feed(std::span<Turn* const> running) {
  std::vector<Scheduler::Demand> demands;
  for (Turn* turn : running) demands.push_back({turn->row().unfed().size(), turn->row().is_decoding()});
  const std::vector<size_t> shares = scheduler_.share(demands);

  std::vector<Turn*> fed;
  std::vector<Work> works;
  for (size_t i = 0; i < running.size(); ++i) {
    if (shares[i] == 0) continue;
    fed.push_back(running[i]);
    works.push_back(running[i]->work(shares[i]));
  }
  try {
    if (!works.empty()) run_pass(*model_, context_, works);
  } catch (const std::exception& error) {
    if (is_interruption_(error)) throw;
    // A failed pass changes nothing, so each turn can try alone, and only those at fault fail.
    for (size_t i = 0; i < fed.size(); ++i) {
      works[i].tokens = std::min(works[i].tokens, works[i].row->unfed().size());
      if (works[i].tokens > 0) isolate(*fed[i], [&] { run_pass(*model_, context_, {&works[i], 1}); });
    }
  }
}

void Engine::deliver(Turn& turn) {
  while (turn.row().has_logits()) {
    EngineEvent event = turn.next_event();
    totals_.generated_tokens += event.token.has_value();
    if (event.finish_reason != FinishReason::kNone) return finish(turn, std::move(event));
    events_.push_back(std::move(event));
  }
}

// An exception ends `turn`, and no other.
template <class Action>
void Engine::isolate(Turn& turn, Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    EngineEvent event = turn.event(FinishReason::kFailed);
    event.error = error.what();
    finish(turn, std::move(event));
    if (is_interruption_(error)) throw;
  }
}

}  // namespace ortgen
