// The Engine's requests. Its step is in engine_step.cc.
#include "generation/engine.h"

#include <algorithm>
#include <limits>
#include <list>
#include <utility>

#include "kernels/matrix.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

CacheCosts costs_of(const Model& model, const EngineOptions& options) {
  CacheCosts costs = model.decoder().cache_costs();
  costs.pass_tokens = std::min(options.max_scheduled_tokens, model.spec().context_length);
  return costs;
}

Scheduler make_scheduler(const EngineOptions& options, const CacheCosts& costs) {
  Scheduler scheduler{options.max_batch_size,
                      options.max_scheduled_tokens,
                      std::numeric_limits<size_t>::max(),
                      std::max<size_t>(costs.block_size, 1),
                      options.pass_budget,
                      options.positions_per_unit};
  if (costs.bytes_per_token == 0) return scheduler;
  const size_t block_bytes = scheduler.block_size * costs.bytes_per_token;
  if (const size_t least = costs.memory_for(1) * costs.bytes_per_token; options.kv_cache_bytes < least) {
    throw ArgumentError("kv_cache_bytes must be at least ", least, " for this model; got ", options.kv_cache_bytes);
  }
  scheduler.max_cache_tokens = options.kv_cache_bytes / block_bytes * scheduler.block_size;
  return scheduler;
}

}  // namespace

Engine::Engine(std::shared_ptr<const Model> model, EngineOptions options, InterruptionTest is_interruption)
    : model_(std::move(model)),
      options_(options),
      is_interruption_(is_interruption),
      costs_(costs_of(*model_, options)),
      scheduler_(make_scheduler(options, costs_)),
      context_(*model_),
      prefixes_(costs_),
      turns_(options.max_batch_size) {
  const size_t longest = kernels::round_up(model_->positions(), scheduler_.block_size);
  const size_t most_rows = scheduler_.max_cache_tokens / longest + 1;
  const size_t rows = std::min(options.max_batch_size, most_rows) + PrefixCache::kMaxEntries;
  model_->decoder().expect_tokens(std::min(scheduler_.max_cache_tokens, rows * longest));
}

uint64_t Engine::open_request(size_t max_tokens, SharedConditioning conditioning) {
  if (max_tokens > max_request_length()) {
    throw ArgumentError("max_session_tokens must be at most ", max_request_length(),
                        ", which the model's context length and kv_cache_bytes allow; got ", max_tokens);
  }
  requests_.emplace(++request_count_, Request{max_tokens, std::move(conditioning)});
  return request_count_;
}

void Engine::close_request(uint64_t request) {
  const auto found = requests_.find(request);
  if (found == requests_.end()) return;
  cancel_turn(request, found->second.turn_count);
  prefixes_.erase(request);
  requests_.erase(found);
  skip_closed_events();
}

uint64_t Engine::begin_turn(uint64_t id, std::span<const int32_t> tokens, TurnSettings settings) {
  Request& request = find_idle(id);
  if (settings.params.model != model_) throw ArgumentError("these turn options were made for another model");
  SearchOptions& search = settings.params.rules.options;
  if (search.batch_size > 1 || search.num_return_sequences > 1) {
    throw ArgumentError("a turn needs batch_size=1 and num_return_sequences=1; got ", search.batch_size, " and ",
                        search.num_return_sequences);
  }
  if (search.num_beams > 1 && settings.top_logprobs) {
    throw ArgumentError("log-probabilities need num_beams=1; got num_beams=", search.num_beams);
  }
  if (request.max_tokens > 0) search.max_length = request.max_tokens;
  if (search.random_seed < 0) search.random_seed = request.seed;
  settings.params.speculative = search.num_beams > 1 ? SpeculativeOptions() : speculative_;
  settings.params.fast_forward = settings.params.speculative.enabled();
  settings.params.check();
  search.max_length = std::min(search.max_length, max_request_length());
  check_prompt(*model_, tokens);

  SharedConditioning conditioning = request.conditioning;
  std::span<const int32_t> fed = tokens;
  if (reads_source(*model_)) {
    conditioning = sources_.get(model_, tokens);
    fed = {&model_->spec().conditioning->start_token, 1};
    request.tokens.clear();
  }
  std::vector<int32_t> all = request.tokens;
  all.insert(all.end(), fed.begin(), fed.end());
  if (all.size() >= search.max_length) {
    throw ArgumentError("the prompt has ", all.size(), " tokens, which leaves no room to generate: it must be shorter",
                        " than the request's limit of ", search.max_length);
  }
  request.seed = search.random_seed;
  const Turn::Ids ids{id, ++request.turn_count};
  const size_t start = request.turn_starts[ids.turn] = request.tokens.size();
  std::list<Turn> turn;
  turn.emplace_back(ids, std::move(settings), Row(all, std::move(conditioning)), start, speculative_stats_);
  request.place = turns_.add(std::move(turn));
  totals_.prompt_tokens += tokens.size();
  return ids.turn;
}

bool Engine::cancel_turn(uint64_t request, uint64_t turn) {
  Turn* current = find(request).turn();
  if (!current || current->ids().turn != turn) return false;
  finish(*current, current->event(FinishReason::kCancelled));
  return true;
}

void Engine::rewind_to_start_of_turn(uint64_t id, uint64_t turn) {
  Request& request = find_idle(id);
  const auto start = request.turn_starts.find(turn);
  if (start == request.turn_starts.end()) throw ArgumentError("this request has no turn ", turn, " to rewind to");
  request.tokens.resize(start->second);
  request.turn_starts.erase(start, request.turn_starts.end());
}

void Engine::offer_draft(uint64_t request, std::vector<int32_t> draft) {
  Turn* turn = find(request).turn();
  if (!turn) throw ArgumentError("draft tokens need a turn that is under way");
  if (draft.size() > kMaxDraftTokens) {
    throw ArgumentError("a draft may have at most ", kMaxDraftTokens, " tokens; got ", draft.size());
  }
  if (!draft.empty()) check_prompt(*model_, draft);
  turn->offer_draft(std::move(draft));
}

std::vector<EngineEvent> Engine::take_events(size_t capacity) {
  std::vector<EngineEvent> events;
  events.reserve(std::min(capacity, events_.size()));
  while (events.size() < capacity && !events_.empty()) {
    events.push_back(std::move(events_.front()));
    events_.pop_front();
    skip_closed_events();
  }
  return events;
}

void Engine::set_speculative_options(SpeculativeOptions options) {
  options.check(*model_);
  speculative_ = std::move(options);
}

size_t Engine::max_request_length() const {
  return costs_.longest_in(scheduler_.max_cache_tokens, model_->spec().context_length);
}

EngineStats Engine::stats() const {
  EngineStats stats = totals_;
  for (const Turn* turn : running_turns()) {
    for (const Row& row : turn->rows()) {
      stats.kv_bytes_used += costs_.memory_for(row.cached()) * costs_.bytes_per_token;
    }
  }
  std::vector<uint64_t> admitted;
  stats.running = admission(admitted).count;
  stats.waiting = turns_.size() - stats.running;
  stats.kv_bytes_cached = prefixes_.tokens() * costs_.bytes_per_token;
  stats.kv_bytes_budget = options_.kv_cache_bytes;
  return stats;
}

Engine::Request& Engine::find(uint64_t request) {
  const auto found = requests_.find(request);
  if (found == requests_.end()) throw ArgumentError("the request is closed");
  return found->second;
}

Engine::Request& Engine::find_idle(uint64_t id) {
  Request& request = find(id);
  if (request.place) throw ArgumentError("turn ", request.turn_count, " is still under way; finish or cancel it first");
  return request;
}

// No request has the id 0.
uint64_t Engine::cache_owner(const Turn& turn) const { return options_.prefix_cache ? 0 : turn.ids().request; }

// Destroys `turn`.
void Engine::finish(Turn& turn, EngineEvent event) {
  Request& request = find(turn.ids().request);
  request.tokens.assign(turn.tokens().begin(), turn.tokens().end());
  if (event.finish_reason != FinishReason::kFailed) prefixes_.store(turn.rows().front(), cache_owner(turn));
  prefixes_.shrink_to(scheduler_.max_cache_tokens);
  events_.push_back(std::move(event));
  turns_.erase(*std::exchange(request.place, std::nullopt));
  if (turns_.size() == 0) model_->decoder().release_spare_memory();
}

void Engine::shrink_prefix_cache(size_t bytes) {
  prefixes_.shrink_to(bytes / std::max<size_t>(costs_.bytes_per_token, 1), 1);
  model_->decoder().release_spare_memory();
}

void Engine::skip_closed_events() {
  while (!events_.empty() && !requests_.contains(events_.front().request)) events_.pop_front();
}

}  // namespace ortgen
