// Continuous batching: many requests share each forward pass, and join or leave between any two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "generation/prefix_cache.h"
#include "generation/scheduler.h"
#include "generation/sources.h"
#include "generation/turn.h"
#include "generation/turn_queue.h"
#include "model/run_context.h"

namespace ortgen {

struct EngineOptions {
  size_t max_batch_size;  // The first four are at least 1.
  size_t max_scheduled_tokens;
  size_t kv_cache_bytes;
  size_t pass_budget;  // Scheduler describes these two.
  size_t positions_per_unit;
  bool prefix_cache;  // If false, a request reuses only what its own earlier turns cached.
};

struct EngineStats {
  size_t running = 0;
  size_t waiting = 0;
  size_t kv_bytes_used = 0;  // By the running turns.
  size_t kv_bytes_cached = 0;
  size_t kv_bytes_budget = 0;
  size_t prompt_tokens = 0;  // These are totals since the start.
  size_t cached_prompt_tokens = 0;
  size_t generated_tokens = 0;
  size_t preemptions = 0;
};

// Used by one thread at a time. A request is a conversation, named by an id; it has at most one turn under way.
// Calls throw ArgumentError for a request that is closed.
class Engine {
 public:
  // Tells the exceptions that are meant for the caller, such as Ctrl-C in a callback, from the failures of a turn.
  using InterruptionTest = bool (*)(const std::exception&);

  Engine(std::shared_ptr<const Model> model, EngineOptions options, InterruptionTest is_interruption);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // `max_tokens` limits the whole conversation; 0 leaves it to each turn's max_length.
  uint64_t open_request(size_t max_tokens, SharedConditioning conditioning);
  // Drops its events too. Closing twice is harmless.
  void close_request(uint64_t request);
  // Returns the turn's id, which counts from 1 in each request. A text-to-text model's turns each stand alone.
  uint64_t begin_turn(uint64_t request, std::span<const int32_t> tokens, TurnSettings settings);
  // Returns whether that turn was under way.
  bool cancel_turn(uint64_t request, uint64_t turn);
  void rewind_to_start_of_turn(uint64_t request, uint64_t turn);
  void offer_draft(uint64_t request, std::vector<int32_t> draft);

  // Runs one pass, unless events are left over from the last.
  void step();
  // Returns up to `capacity` events, oldest first.
  std::vector<EngineEvent> take_events(size_t capacity);
  bool has_pending_requests() const { return turns_.size() > 0 || !events_.empty(); }

  // Drops the prefixes used longest ago, though never the latest, and gives their memory back to the system.
  void shrink_prefix_cache(size_t bytes);

  // For the turns that begin from now on.
  void set_speculative_options(SpeculativeOptions options);
  const Model& model() const { return *model_; }
  size_t max_batch_size() const { return options_.max_batch_size; }
  size_t max_request_length() const;
  EngineStats stats() const;
  const SpeculativeStats& speculative_stats() const { return speculative_stats_; }

 private:
  struct Request {
    size_t max_tokens;
    SharedConditioning conditioning;
    std::vector<int32_t> tokens;             // As of the last turn's end.
    std::map<uint64_t, size_t> turn_starts;  // By turn id, for those not rewound.
    uint64_t turn_count = 0;
    int64_t seed = -1;                      // Stays from turn to turn.
    std::optional<TurnQueue::Place> place;  // In turns_, of the turn that is under way.

    Turn* turn() const { return place ? &**place : nullptr; }
  };

  Request& find(uint64_t request);
  Request& find_idle(uint64_t request);
  uint64_t cache_owner(const Turn& turn) const;
  void finish(Turn& turn, EngineEvent event);
  void skip_closed_events();

  // Also lists the requests whose turns are admitted.
  Scheduler::Admission admission(std::vector<uint64_t>& requests) const;
  // The turns of running_ that are still under way.
  std::vector<Turn*> running_turns() const;
  std::vector<Turn*> admit();
  void reuse_prefix(Turn& turn, Row& row, std::span<Turn* const> running);
  void feed(std::span<Turn* const> running);
  void deliver(Turn& turn);
  template <class Action>
  void isolate(Turn& turn, Action action);

  std::shared_ptr<const Model> model_;  // Outlives every member below.
  EngineOptions options_;
  InterruptionTest is_interruption_;
  CacheCosts costs_;
  Scheduler scheduler_;
  RunContext context_;
  PrefixCache prefixes_;
  SourcePool sources_;
  SpeculativeOptions speculative_;
  SpeculativeStats speculative_stats_;
  EngineStats totals_;
  std::map<uint64_t, Request> requests_;
  uint64_t request_count_ = 0;
  TurnQueue turns_;
  std::vector<uint64_t> running_;  // The requests that the last step admitted. No other turn has a cache.
  size_t passes_ = 0;
  std::deque<EngineEvent> events_;  // The first is of an open request. Those of closed ones go when they get there.
};

}  // namespace ortgen
