#include "generation/engine.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/guarded.h"
#include "bindings/speculative_stats.h"
#include "model/conditioning.h"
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
                                     size_t kv_cache_bytes, size_t pass_budget, size_t positions_per_unit,
                                     bool prefix_cache) {
  const EngineOptions options{max_batch_size, max_scheduled_tokens, kv_cache_bytes,
                              pass_budget,    positions_per_unit,   prefix_cache};
  return std::make_unique<SharedEngine>(std::move(model), options, is_interruption);
}

uint64_t begin_turn(SharedEngine& self, uint64_t request, py::handle tokens, GeneratorParams params,
                    std::optional<TokenizerStream> stop_strings, std::optional<size_t> top_logprobs,
                    bool prompt_logprobs, int64_t group) {
  const std::vector<int32_t> prompt = to_tokens(tokens, "tokens");
  TurnSettings settings{std::move(params), std::move(stop_strings), top_logprobs, prompt_logprobs && top_logprobs,
                        group};
  return self.keeping_gil([&](Engine& engine) { return engine.begin_turn(request, prompt, std::move(settings)); });
}

void offer_draft(SharedEngine& self, uint64_t request, py::handle tokens) {
  std::vector<int32_t> draft = to_tokens(tokens, "draft tokens");
  self.keeping_gil([&](Engine& engine) { engine.offer_draft(request, std::move(draft)); });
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

// The exception as Python would have seen it raised.
py::object to_python(const std::exception_ptr& thrown) {
  try {
    return py::cpp_function([&] { std::rethrow_exception(thrown); })();
  } catch (const py::error_already_set& error) {
    return error.value();
  }
}

void bind_event(py::module_& module) {
  using Event = EngineEvent;
  const auto converted = [](auto member) {
    return [member](const Event& event) { return event.*member ? to_python(*(event.*member)) : py::none(); };
  };
  py::class_<Event>(module, "EngineEvent", "A token, the end of a turn, or both. `ortgen.EngineEvent` describes it.")
      .def_readonly("request", &Event::request)
      .def_readonly("turn_id", &Event::turn)
      .def_readonly("token", &Event::token)
      .def_readonly("stop_index", &Event::stop_index)
      .def_property_readonly("finish_reason", [](const Event& event) { return static_cast<int>(event.finish_reason); })
      .def_property_readonly("usage",
                             [](const Event& event) {
                               const TurnUsage& usage = event.usage;
                               return std::tuple(usage.prompt_tokens, usage.generated_tokens,
                                                 usage.cached_prompt_tokens);
                             })
      .def_property_readonly("error", [](const Event& event) { return py::bytes(event.error.value_or("")); })
      .def_property_readonly(
          "exception", [](const Event& event) { return event.exception ? to_python(event.exception) : py::none(); })
      .def_property_readonly("logprobs", converted(&Event::logprobs))
      .def_property_readonly("prompt_logprobs", converted(&Event::prompt_logprobs));
}

uint64_t open_request(SharedEngine& self, size_t max_tokens,
                      std::optional<std::shared_ptr<Conditioning>> conditioning) {
  return self.keeping_gil(
      [&](Engine& engine) { return engine.open_request(max_tokens, conditioning.value_or(nullptr)); });
}

py::typing::Dict<py::str, py::int_> get_stats(SharedEngine& self) {
  const EngineStats stats = self.keeping_gil([](Engine& engine) { return engine.stats(); });
  return py::dict("running"_a = stats.running, "waiting"_a = stats.waiting, "kv_bytes_used"_a = stats.kv_bytes_used,
                  "kv_bytes_cached"_a = stats.kv_bytes_cached, "kv_bytes_budget"_a = stats.kv_bytes_budget,
                  "prompt_tokens"_a = stats.prompt_tokens, "cached_prompt_tokens"_a = stats.cached_prompt_tokens,
                  "generated_tokens"_a = stats.generated_tokens, "preemptions"_a = stats.preemptions);
}

// For a method whose arguments are all ids or counts.
template <auto method, class... Counts>
auto engine_method(SharedEngine& self, Counts... counts) {
  return self.keeping_gil([&](Engine& engine) { return (engine.*method)(counts...); });
}

}  // namespace

void bind_engine(py::module_& module) {
  bind_event(module);
  module.attr("MAX_DRAFT_TOKENS") = kMaxDraftTokens;
  py::class_<SharedEngine>(module, "Engine", "The core of `ortgen.Engine`. It knows requests by number.")
      .def(py::init(&create), "model"_a.none(false), "max_batch_size"_a, "max_scheduled_tokens"_a, "kv_cache_bytes"_a,
           "pass_budget"_a, "positions_per_unit"_a, "prefix_cache"_a)
      .def("open_request", &open_request, "max_tokens"_a, "conditioning"_a)
      .def("close_request", &engine_method<&Engine::close_request, uint64_t>, "request"_a)
      .def("begin_turn", &begin_turn, "request"_a, "tokens"_a, "params"_a, "stop_strings"_a, "top_logprobs"_a,
           "prompt_logprobs"_a, "group"_a = 0)
      .def("cancel_turn", &engine_method<&Engine::cancel_turn, uint64_t, uint64_t>, "request"_a, "turn"_a)
      .def("rewind_to_start_of_turn", &engine_method<&Engine::rewind_to_start_of_turn, uint64_t, uint64_t>, "request"_a,
           "turn"_a)
      .def("offer_draft", &offer_draft, "request"_a, "tokens"_a)
      .def("step", [](SharedEngine& self) { self.releasing_gil([](Engine& engine) { engine.step(); }); })
      .def("take_events", &engine_method<&Engine::take_events, size_t>, "capacity"_a)
      .def("has_pending_requests", &engine_method<&Engine::has_pending_requests>)
      .def("max_batch_size", [](SharedEngine& self) { return self.unguarded().max_batch_size(); })
      .def("max_request_length", [](SharedEngine& self) { return self.unguarded().max_request_length(); })
      .def("shrink_prefix_cache", &engine_method<&Engine::shrink_prefix_cache, size_t>, "bytes"_a)
      .def("stats", &get_stats)
      .def("speculative_stats",
           [](SharedEngine& self) { return to_dict(engine_method<&Engine::speculative_stats>(self)); })
      .def(
          "set_speculation",
          [](SharedEngine& self, GeneratorParams params) {
            self.keeping_gil([&](Engine& engine) { engine.set_speculative_options(params.speculative); });
          },
          "params"_a);
}

}  // namespace ortgen::bindings
