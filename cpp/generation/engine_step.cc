// The Engine's step: admit, reuse prefixes, draft, run one pass, and turn the logits into events.
#include <exception>
#include <ranges>
#include <utility>

#include "generation/engine.h"

namespace ortgen {

void Engine::step() {
  if (!events_.empty() || turns_.empty()) return;
  const std::vector<Turn*> admitted = admit();
  std::vector<uint64_t> requests;
  size_t rows = 0;
  for (Turn* turn : admitted) {
    requests.push_back(turn->ids().request);
    rows += turn->rows().size();
  }
  // A turn may fail, and be destroyed, at each stage.
  const auto still_running = [&] {
    std::vector<Turn*> turns;
    for (const uint64_t request : requests) {
      if (Turn* turn = find(request).turn()) turns.push_back(turn);
    }
    return turns;
  };

  for (Turn* turn : admitted) isolate(*turn, [&] { turn->draft(scheduler_.draft_room(rows), rows); });
  feed(still_running());
  for (Turn* turn : still_running()) isolate(*turn, [&] { deliver(*turn); });
}

Scheduler::Admission Engine::admission() const {
  std::vector<size_t> lengths;
  for (const Turn& turn : turns_ | std::views::take(scheduler_.max_batch_size)) {
    // Beams that would not fit even alone run alone, or they would wait for ever.
    lengths.push_back(std::min(turn.cache_needed(scheduler_.block_size), scheduler_.max_cache_tokens));
  }
  return scheduler_.admit(lengths);
}

std::vector<Turn*> Engine::admit() {
  const auto [count, cache_tokens] = admission();
  std::vector<Turn*> running;
  for (Turn& turn : turns_ | std::views::take(scheduler_.max_batch_size)) {
    if (running.size() < count) {
      running.push_back(&turn);
    } else if (std::ranges::any_of(turn.rows(), &Row::cached)) {
      // A pre-empted turn finds its cache here when it runs again, unless the memory was needed meanwhile.
      for (Row& row : turn.rows()) prefixes_.store(row, cache_owner(turn));
      ++totals_.preemptions;
    }
  }
  for (Turn* turn : running) {
    for (Row& row : turn->rows()) reuse_prefix(*turn, row, running);
  }
  prefixes_.shrink_to(scheduler_.max_cache_tokens - cache_tokens);
  return running;
}

// Tried at every step of a prefill, so that turns which arrive together follow the first through what they share.
void Engine::reuse_prefix(Turn& turn, Row& row, std::span<Turn* const> running) {
  const size_t before = row.cached(), reusable = turn.reusable_length();
  if (before >= reusable) return;
  prefixes_.restore(row, cache_owner(turn), reusable);
  for (Turn* other : running) {
    if (other != &turn && !options_.prefix_cache) continue;
    for (const Row& source : other->rows()) reuse_cache(row, source, reusable);
  }
  totals_.cached_prompt_tokens += turn.count_reuse(before);
}

void Engine::feed(std::span<Turn* const> running) {
  std::vector<Scheduler::Demand> demands;
  for (Turn* turn : running) {
    for (Row& row : turn->rows()) demands.push_back({row.unfed().size(), row.is_decoding()});
  }
  const std::vector<size_t> shares = scheduler_.share(demands);

  std::vector<Work> works;
  std::vector<size_t> ends;  // Of each turn's works.
  auto share = shares.begin();
  for (Turn* turn : running) {
    for (Row& row : turn->rows()) {
      if (const size_t tokens = *share++) works.push_back(turn->work(row, tokens));
    }
    ends.push_back(works.size());
  }
  try {
    count_pass(speculative_stats_, works, [&] { run_pass(*model_, context_, works); });
  } catch (const std::exception& error) {
    if (is_interruption_(error)) throw;
    // A failed pass loses no token, so each turn can try alone, and only those at fault fail.
    for (size_t i = 0, next = 0; i < running.size(); ++i) {
      std::vector<Work> own;
      for (; next < ends[i]; ++next) {
        works[next].tokens = std::min(works[next].tokens, works[next].row->unfed().size());
        if (works[next].tokens > 0) own.push_back(works[next]);
      }
      if (!own.empty()) isolate(*running[i], [&] { run_pass(*model_, context_, own); });
    }
  }
}

void Engine::deliver(Turn& turn) {
  while (std::optional<EngineEvent> event = turn.next_event()) {
    totals_.generated_tokens += event->token.has_value();
    if (event->finish_reason != FinishReason::kNone) return finish(turn, std::move(*event));
    events_.push_back(std::move(*event));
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
    if (!is_interruption_(error)) event.exception = std::current_exception();
    finish(turn, std::move(event));
    if (is_interruption_(error)) throw;
  }
}

}  // namespace ortgen
