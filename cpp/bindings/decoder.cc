// The decoder seam itself, so that tests can fork, truncate and batch sequences in ways that no one search does.
#include "model/decoder.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <tuple>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "model/model.h"
#include "model/run_context.h"
#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

struct RawSequence {
  std::shared_ptr<Model> model;
  std::unique_ptr<Sequence> sequence;
};

using RawFeed = std::tuple<RawSequence*, std::vector<int32_t>, size_t>;

py::array_t<float> forward(const Model& model, const std::vector<RawFeed>& raw_feeds, size_t capture_batch_size) {
  const size_t vocab_size = model.config().vocab_size;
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
  const RoamingArray<float> logits = model.decoder().forward(feeds, context);
  return copy_to_numpy<float>(logits.host(), {logits.size() / vocab_size, vocab_size});
}

}  // namespace

void bind_decoder(py::module_& module) {
  py::class_<RawSequence>(module, "RawSequence", "One sequence of a model's decoder. For tests.")
      .def(py::init([](const std::shared_ptr<Model>& model) {
             return RawSequence{model, model->decoder().create_sequence()};
           }),
           py::arg("model").none(false))
      .def("__len__", [](const RawSequence& self) { return self.sequence->length(); })
      .def("fork", [](const RawSequence& self) { return RawSequence{self.model, self.sequence->fork()}; })
      .def(
          "truncate", [](const RawSequence& self, size_t length) { self.sequence->truncate(length); },
          py::arg("length"));
  module.def("raw_forward", forward, py::arg("model"), py::arg("feeds"), py::arg("capture_batch_size") = 0,
             "Run (sequence, tokens, logit_rows) feeds through the decoder. For tests.");
}

}  // namespace ortgen::bindings
