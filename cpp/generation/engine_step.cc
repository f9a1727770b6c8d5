// The Engine's step: admit, reuse prefixes, draft, run one pass, and turn the logits into events.
#include <algorithm>
#include <exception>
#include <utility>

#include "generation/engine.h"
#include "generation/row_tasks.h"

namespace ortgen {
namespace {

// A prompt that could be finished now waits a step only to save this many tokens.
constexpr size_t kWorthWaiting = 16;

// Whether `work` would repeat what one of `others` does in the same pass, whose cache it can take at the next step.
bool repeats(const Work& work, std::span<const Work> others, size_t reusable) {
  Row& row = *work.row;
  const size_t enough = work.tokens < row.unfed().size() ? std::min(work.tokens, kWorthWaiting) : kWorthWaiting;
  return row.cached() + enough <= reusable && std::ranges::any_of(others, [&](const Work& other) {
           return other.row->cached() == row.cached() && shared_length(row, *other.row) >= row.cached() + enough;
         });
}

}  // namespace

void Engine::step() {
  if (!events_.empty() || turns_.size() == 0) return;
  const std::vector<Turn*> admitted = admit();
  size_t rows = 0;
  for (Turn* turn : admitted) rows += turn->rows().size();

  // A turn may fail, and be destroyed, at each stage.
  for (Turn* turn : admitted) isolate(*turn, [&] { turn->draft(scheduler_.draft_room(rows), rows); });
  feed(running_turns());
  std::vector<Turn*> choosing = running_turns();
  std::erase_if(choosing, [](const Turn* turn) { return !turn->can_choose_ahead(); });
  run_row_tasks(*model_, choosing.size(), [&](size_t i) { choosing[i]->choose_ahead(); });
  for (Turn* turn : running_turns()) isolate(*turn, [&] { deliver(*turn); });
}

Scheduler::Admission Engine::admission(std::vector<uint64_t>& requests) const {
  Scheduler::Admission admission;
  turns_.visit([&](const Turn& turn) {
    // Beams that would not fit even alone run alone, or they would wait for ever.
    const size_t length = std::min(turn.cache_needed(costs_), scheduler_.max_cache_tokens);
    if (scheduler_.admit(admission, length)) requests.push_back(turn.ids().request);
    return scheduler_.is_open(admission);
  });
  return admission;
}

std::vector<Turn*> Engine::running_turns() const {
  std::vector<Turn*> turns;
  for (const uint64_t id : running_) {
    const auto request = requests_.find(id);
    if (request != requests_.end() && request->second.place) turns.push_back(request->second.turn());
  }
  return turns;
}

std::vector<Turn*> Engine::admit() {
  std::vector<uint64_t> admitted;
  const size_t cache_tokens = admission(admitted).cache_tokens;
  for (Turn* turn : running_turns()) {
    const bool stays = std::ranges::find(admitted, turn->ids().request) != admitted.end();
    if (stays || std::ranges::none_of(turn->rows(), &Row::cached)) continue;
    // A pre-empted turn finds its cache here when it runs again, unless the memory was needed meanwhile.
    for (Row& row : turn->rows()) prefixes_.store(row, cache_owner(*turn));
    ++totals_.preemptions;
  }
  running_ = std::move(admitted);
  const std::vector<Turn*> running = running_turns();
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
    for (Row& source : other->rows()) reuse_cache(row, source, reusable);
  }
  totals_.cached_prompt_tokens += turn.count_reuse(before);
}

void Engine::feed(std::span<Turn* const> running) {
  std::vector<Scheduler::Demand> demands;
  for (Turn* turn : running) {
    for (Row& row : turn->rows()) {
      demands.push_back({row.unfed().size(), row.is_decoding(), row.cached(), turn->group(), turn->ids().request});
    }
  }
  const std::vector<size_t> shares = scheduler_.share(demands, passes_++);

  std::vector<Work> works;
  std::vector<size_t> ends;  // Of each turn's works.
  auto share = shares.begin();
  for (Turn* turn : running) {
    for (Row& row : turn->rows()) {
      Work work = turn->work(row, *share++);
      if (work.tokens == 0 || (options_.prefix_cache && repeats(work, works, turn->reusable_length()))) continue;
      works.push_back(std::move(work));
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
