#include "generation/engine.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/guarded.h"
#include "bindings/speculative_stats.h"
#include "model/model.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;
using SharedEngine = Guarded<Engine>;

// KeyboardInterrupt and SystemExit, which are not Exceptions.
bool is_interruption(const std::exception& error) {
  const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
  if (!raised) return false;
  const WithGil gil;
  return !raised->matches(PyExc_Exception);
}

std::unique_ptr<SharedEngine> create(std::shared_ptr<Model> model, size_t max_batch_size, size_t max_scheduled_tokens,
                                     size_t kv_cache_bytes, bool prefix_cache) {
  const EngineOptions options{max_batch_size, max_scheduled_tokens, kv_cache_bytes, prefix_cache};
  return std::make_unique<SharedEngine>(std::move(model), options, is_interruption);
}

uint64_t begin_turn(SharedEngine& self, uint64_t request, py::handle tokens, GeneratorParams params,
                    std::optional<TokenizerStream> stop_strings, std::optional<size_t> top_logprobs,
                    bool prompt_logprobs) {
  const std::vector<int32_t> prompt = to_tokens(tokens, "tokens");
  TurnSettings settings{std::move(params), std::move(stop_strings), top_logprobs, prompt_logprobs && top_logprobs};
  return self.quick([&](Engine& engine) { return engine.begin_turn(request, prompt, std::move(settings)); });
}

void offer_draft(SharedEngine& self, uint64_t request, py::handle tokens) {
  std::vector<int32_t> draft = to_tokens(tokens, "draft tokens");
  self.quick([&](Engine& engine) { engine.offer_draft(request, std::move(draft)); });
}

// (token, logprob, [(token, logprob), ...])
py::object to_python(const TokenLogprobs& logprobs) {
  py::list top;
  for (const auto [token, logprob] : logprobs.top) top.append(py::make_tuple(token, logprob));
  return py::make_tuple(logprobs.chosen.token, logprobs.chosen.score, top);
}

py::object to_python(const std::vector<TokenLogprobs>& all) {
  py::list list;
  for (const TokenLogprobs& logprobs : all) list.append(to_python(logprobs));
  return list;
}

// ortgen.api.events reads these.
py::dict to_python(const EngineEvent& event) {
  const TurnUsage& usage = event.usage;
  py::dict fields("request"_a = event.request, "turn_id"_a = event.turn, "token"_a = event.token,
                  "finish_reason"_a = static_cast<int>(event.finish_reason), "stop_index"_a = event.stop_index,
                  "usage"_a = py::make_tuple(usage.prompt_tokens, usage.generated_tokens, usage.cached_prompt_tokens));
  if (event.error) fields["error"] = py::bytes(*event.error);
  if (event.logprobs) fields["logprobs"] = to_python(*event.logprobs);
  if (event.prompt_logprobs) fields["prompt_logprobs"] = to_python(*event.prompt_logprobs);
  return fields;
}

py::typing::List<py::typing::Dict<py::str, py::object>> take_events(SharedEngine& self, size_t capacity) {
  py::list events;
  for (const auto& event : self.quick([&](Engine& engine) { return engine.take_events(capacity); })) {
    events.append(to_python(event));
  }
  return events;
}

py::typing::Dict<py::str, py::int_> get_stats(SharedEngine& self) {
  const EngineStats stats = self.quick([](Engine& engine) { return engine.stats(); });
  return py::dict("running"_a = stats.running, "waiting"_a = stats.waiting, "kv_bytes_used"_a = stats.kv_bytes_used,
                  "kv_bytes_cached"_a = stats.kv_bytes_cached, "kv_bytes_budget"_a = stats.kv_bytes_budget,
                  "prompt_tokens"_a = stats.prompt_tokens, "cached_prompt_tokens"_a = stats.cached_prompt_tokens,
                  "generated_tokens"_a = stats.generated_tokens, "preemptions"_a = stats.preemptions);
}

// For a method whose arguments are all ids or counts.
template <auto method, class... Counts>
auto engine_method(SharedEngine& self, Counts... counts) {
  return self.quick([&](Engine& engine) { return (engine.*method)(counts...); });
}

// Bound so that it can be tested without a model.
void bind_scheduler(py::module_& module) {
  py::class_<Scheduler>(module, "Scheduler", "The Engine's scheduler.")
      .def(py::init<size_t, size_t, size_t, size_t>(), "max_batch_size"_a, "max_scheduled_tokens"_a,
           "max_cache_tokens"_a, "block_size"_a)
      .def("draft_room", &Scheduler::draft_room, "running"_a)
      .def(
          "admit",
          [](const Scheduler& self, const std::vector<size_t>& lengths) {
            const auto [count, cache_tokens] = self.admit(lengths);
            return std::pair(count, cache_tokens);
          },
          "lengths"_a)
      .def(
          "share",
          [](const Scheduler& self, const std::vector<std::pair<size_t, bool>>& pairs) {
            std::vector<Scheduler::Demand> demands;
            for (const auto& [tokens, decoding] : pairs) demands.push_back({tokens, decoding});
            return self.share(demands);
          },
          "demands"_a);
}

}  // namespace

void bind_engine(py::module_& module) {
  bind_scheduler(module);
  module.attr("MAX_DRAFT_TOKENS") = kMaxDraftTokens;
  py::class_<SharedEngine>(module, "Engine", "The core of `ortgen.Engine`. It knows requests by number.")
      .def(py::init(&create), "model"_a.none(false), "max_batch_size"_a, "max_scheduled_tokens"_a, "kv_cache_bytes"_a,
           "prefix_cache"_a)
      .def("open_request", &engine_method<&Engine::open_request, size_t>, "max_tokens"_a)
      .def("close_request", &engine_method<&Engine::close_request, uint64_t>, "request"_a)
      .def("begin_turn", &begin_turn, "request"_a, "tokens"_a, "params"_a, "stop_strings"_a, "top_logprobs"_a,
           "prompt_logprobs"_a)
      .def("cancel_turn", &engine_method<&Engine::cancel_turn, uint64_t, uint64_t>, "request"_a, "turn"_a)
      .def("rewind_to_start_of_turn", &engine_method<&Engine::rewind_to_start_of_turn, uint64_t, uint64_t>, "request"_a,
           "turn"_a)
      .def("offer_draft", &offer_draft, "request"_a, "tokens"_a)
      .def("step", [](SharedEngine& self) { self.slow([](Engine& engine) { engine.step(); }); })
      .def("take_events", &take_events, "capacity"_a)
      .def("has_pending_requests", &engine_method<&Engine::has_pending_requests>)
      .def("max_request_length", [](SharedEngine& self) { return self.unguarded().max_request_length(); })
      .def("stats", &get_stats)
      .def("speculative_stats",
           [](SharedEngine& self) { return to_dict(engine_method<&Engine::speculative_stats>(self)); })
      .def(
          "set_speculation",
          [](SharedEngine& self, GeneratorParams params) {
            self.quick([&](Engine& engine) { engine.set_speculative_options(params.speculative); });
          },
          "params"_a);
}

}  // namespace ortgen::bindings
