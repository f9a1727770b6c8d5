// The submodule _core._testing: what the tests need to reach below the API.
#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "decoders/wrapping_decoder.h"
#include "generation/scheduler.h"
#include "model/conditioning.h"
#include "model/model.h"
#include "model/run_context.h"
#include "ops/shared_threads.h"
#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;

struct RawSequence {
  std::shared_ptr<Model> model;
  std::unique_ptr<Sequence> sequence;
};

using RawFeed = std::tuple<RawSequence*, std::vector<int32_t>, size_t>;

RawSequence make_raw_sequence(const std::shared_ptr<Model>& model, const std::shared_ptr<Conditioning>& conditioning) {
  model->check_conditioning(conditioning.get());
  return {model, model->decoder().create_sequence(conditioning)};
}

py::array_t<float> raw_forward(const Model& model, const std::vector<RawFeed>& raw_feeds, size_t capture_batch_size) {
  const size_t vocab_size = model.spec().vocab_size;
  std::vector<Feed> feeds;
  for (const auto& [raw, tokens, logit_rows] : raw_feeds) {
    const auto is_known = [&](int32_t token) { return token >= 0 && static_cast<size_t>(token) < vocab_size; };
    if (!raw || raw->model.get() != &model || std::ranges::count(feeds, raw->sequence.get(), &Feed::sequence) ||
        tokens.empty() || logit_rows > tokens.size() || !std::ranges::all_of(tokens, is_known)) {
      throw ArgumentError("feed ", feeds.size(), " breaks the rules in model/decoder.h");
    }
    feeds.push_back({raw->sequence.get(), tokens, logit_rows});
  }
  RunContext context(model);
  context.use_graph_capture(capture_batch_size);
  const RoamingArray<float> logits = model.decoder().forward(feeds, context).values;
  return copy_to_numpy<float>(logits.host(), {logits.size() / vocab_size, vocab_size});
}

// Truncates only to multiples of some length, as a decoder that keeps snapshots of a recurrent state would.
class CoarseDecoder final : public WrappingDecoder {
 public:
  CoarseDecoder(std::unique_ptr<Decoder> inner, size_t multiple)
      : WrappingDecoder(std::move(inner)), multiple_(multiple) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<CoarseSequence>(*this, inner_->create_sequence(std::move(conditioning)));
  }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    std::vector<Feed> unwrapped(feeds.begin(), feeds.end());
    for (Feed& feed : unwrapped) feed.sequence = static_cast<CoarseSequence*>(feed.sequence)->inner.get();
    return inner_->forward(unwrapped, context);
  }

  size_t tokens_lost() const { return tokens_lost_; }

 private:
  struct CoarseSequence final : Sequence {
    CoarseSequence(CoarseDecoder& owner, std::unique_ptr<Sequence> wrapped)
        : Sequence(wrapped->conditioning()), decoder(owner), inner(std::move(wrapped)) {}

    size_t length() const override { return inner->length(); }
    std::unique_ptr<Sequence> fork() override { return std::make_unique<CoarseSequence>(decoder, inner->fork()); }
    HostTensor read_cache(size_t layer, CachePart part) const override { return inner->read_cache(layer, part); }
    size_t truncate(size_t length) override {
      if (length >= inner->length()) return inner->length();
      decoder.tokens_lost_ += length % decoder.multiple_;
      return inner->truncate(length - length % decoder.multiple_);
    }

    CoarseDecoder& decoder;
    std::unique_ptr<Sequence> inner;
  };

  const size_t multiple_;
  std::atomic<size_t> tokens_lost_ = 0;
};

void bind_scheduler(py::module_& module) {
  py::class_<Scheduler>(module, "Scheduler")
      .def(py::init<size_t, size_t, size_t, size_t, size_t, size_t>(), "max_batch_size"_a, "max_scheduled_tokens"_a,
           "max_cache_tokens"_a, "block_size"_a, "pass_budget"_a, "positions_per_unit"_a)
      .def("draft_room", &Scheduler::draft_room, "running"_a)
      .def("admit",
           [](const Scheduler& self, const std::vector<size_t>& lengths) {
             Scheduler::Admission admission;
             std::vector<size_t> admitted;
             for (size_t turn = 0; turn < lengths.size() && self.is_open(admission); ++turn) {
               if (self.admit(admission, lengths[turn])) admitted.push_back(turn);
             }
             return std::pair(admitted, admission.cache_tokens);
           })
      .def("share",
           [](const Scheduler& self, const std::vector<std::tuple<size_t, bool, size_t, int64_t>>& rows, size_t pass) {
             std::vector<Scheduler::Demand> demands;
             for (const auto& [tokens, decoding, cached, group] : rows)
               demands.push_back({tokens, decoding, cached, group, demands.size()});
             return self.share(demands, pass);
           });
}

}  // namespace

void bind_testing(py::module_& core) {
  py::module_ module = core.def_submodule("_testing", "Hooks for ortgen's own tests.");
  bind_scheduler(module);
  py::class_<RawSequence>(module, "RawSequence", "One sequence of a model's decoder.")
      .def(py::init(&make_raw_sequence), "model"_a.none(false), "conditioning"_a = py::none())
      .def("__len__", [](const RawSequence& self) { return self.sequence->length(); })
      .def("fork", [](const RawSequence& self) { return RawSequence{self.model, self.sequence->fork()}; })
      .def("mark", [](const RawSequence& self, size_t length) { self.sequence->mark(length); })
      .def("truncate", [](const RawSequence& self, size_t length) { return self.sequence->truncate(length); });
  module.def("raw_forward", raw_forward, "Runs (sequence, tokens, logit_rows) feeds through the decoder.");
  module.def(
      "cache_bytes", [](const Model& model) { return model.decoder().cache_bytes_in_use(); },
      "The KV cache memory that live sequences hold.");
  module.def(
      "truncate_to_multiples",
      [](Model& model, size_t multiple) {
        model.exchange_decoder(std::make_unique<CoarseDecoder>(model.exchange_decoder(nullptr), multiple));
      },
      "Makes a model, which must have no sequences yet, keep less than it is asked to.");
  module.def(
      "tokens_lost", [](const Model& model) { return dynamic_cast<CoarseDecoder&>(model.decoder()).tokens_lost(); },
      "How many tokens such a model has dropped beyond what it was asked to.");
  module.def(
      "seconds_in_shared_jobs", [] { return std::chrono::duration<double>(time_in_shared_jobs()).count(); },
      "The time since the first call that was spent in work shared between ortgen's threads.");
  module.def(
      "copied_bytes",
      [] {
        const CopyCounts counts = copy_counts();
        return std::map<std::string, uint64_t>{{"to_device", counts.to_device},
                                               {"to_host", counts.to_host},
                                               {"within", counts.within},
                                               {"runs", counts.runs}};
      },
      "The bytes that ortgen has moved in this process, by direction, and its runs on devices.");
}

}  // namespace ortgen::bindings
