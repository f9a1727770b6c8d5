#include "generation/scoring.h"

#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "bindings/run_model.h"
#include "model/conditioning.h"
#include "model/model.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;
using MaybeConditioning = std::optional<std::shared_ptr<Conditioning>>;

py::typing::List<py::array_t<float>> score_rows(const Model& model, const py::typing::List<py::object>& texts,
                                                MaybeConditioning conditioning) {
  std::vector<std::vector<int32_t>> rows;
  for (const py::handle text : texts) rows.push_back(to_tokens(text, "tokens"));
  std::vector<std::vector<float>> scores =
      run_model(model, [&] { return score(model, rows, conditioning.value_or(nullptr), raise_if_interrupted); });
  py::list arrays;
  for (auto& row : scores) arrays.append(move_to_numpy(std::move(row)));
  return arrays;
}

py::array_t<float> logits_of_positions(const Model& model, py::handle text, MaybeConditioning conditioning) {
  const std::vector<int32_t> tokens = to_tokens(text, "tokens");
  std::vector<float> logits = run_model(
      model, [&] { return position_logits(model, tokens, conditioning.value_or(nullptr), raise_if_interrupted); });
  return move_to_numpy(std::move(logits), {tokens.size(), model.spec().vocab_size});
}

py::array_t<float> weights_of_heads(const Model& model, py::handle text, std::shared_ptr<Conditioning> conditioning,
                                    const std::vector<std::pair<size_t, size_t>>& heads, size_t positions) {
  const std::vector<int32_t> tokens = to_tokens(text, "tokens");
  std::vector<float> weights =
      run_model(model, [&] { return cross_attention_weights(model, tokens, conditioning, heads, positions); });
  return move_to_numpy(std::move(weights), {heads.size(), tokens.size(), positions});
}

}  // namespace

void bind_scoring(py::module_& module) {
  module.def("score", &score_rows, "model"_a, "texts"_a, "conditioning"_a = py::none(),
             "The core of `ortgen.score`, for one batch.");
  module.def("position_logits", &logits_of_positions, "model"_a, "tokens"_a, "conditioning"_a = py::none(),
             "The core of `ortgen.position_logits`.");
  module.def("cross_attention_weights", &weights_of_heads, "model"_a, "tokens"_a, "conditioning"_a, "heads"_a,
             "positions"_a, "[heads, tokens, positions], for pairs of a layer and a head. Needs the tuned path.");
}

}  // namespace ortgen::bindings
