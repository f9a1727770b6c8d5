#include "model/embedder.h"

#include <algorithm>

#include "ops/spans.h"
#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

bool takes_tokens(const TensorInfo& input) { return is_index_type(input.type); }

const Span* span_at(const InputRow& row, size_t index) {
  return row.spans ? row.spans->at(row.position + index) : nullptr;
}

}  // namespace

Embedder::Embedder(const Model& model, Session& session) : model_(model), session_(session) {
  if (std::ranges::count_if(session.inputs(), takes_tokens) != 1 || session.outputs().size() != 1)
    throw ModelError("the embedding graph must take one input of token ids, and give one output");
  const int64_t tokens[] = {0, 0};
  const FloatOutput trial = look_up(tokens);
  if (trial.shape.size() != 3 || trial.shape[0] != 1 || trial.shape[1] != 2 || trial.values.empty()) {
    throw ModelError("the embedding graph gave the shape ", shape_text(Shape(trial.shape.begin(), trial.shape.end())),
                     " for two tokens, but must give [1, 2, width]");
  }
  width_ = trial.shape[2];
}

std::vector<float> Embedder::embed(std::span<const InputRow> rows) const {
  std::vector<int64_t> tokens;
  for (const InputRow& row : rows) {
    // The graph is shown no placeholder, for which it would expect features.
    for (size_t i = 0; i < row.tokens.size(); ++i) tokens.push_back(span_at(row, i) ? 0 : row.tokens[i]);
  }
  std::vector<float> values = look_up(tokens).values;
  if (values.size() != tokens.size() * width_)
    throw ModelError("the embedding graph gave ", values.size(), " numbers for ", tokens.size(), " tokens");
  float* next = values.data();
  for (const InputRow& row : rows) {
    for (size_t i = 0; i < row.tokens.size(); ++i, next += width_) {
      if (const Span* span = span_at(row, i))
        std::ranges::copy(span->embeddings->row(row.position + i - span->start), next);
    }
  }
  return values;
}

// onnxruntime-genai's graphs also take the features, to put them in place themselves. They are given none.
FloatOutput Embedder::look_up(std::span<const int64_t> tokens) const {
  std::vector<NamedTensor> inputs;
  for (const TensorInfo& input : session_.inputs()) {
    if (takes_tokens(input)) {
      inputs.push_back(fill_integers(input, shape_of(1, tokens.size()), tokens));
      continue;
    }
    Shape none = input.shape;
    for (int64_t& size : none) size = std::max<int64_t>(size, 0);
    if (element_count(none) > 0) throw ModelError("the embedding graph has the extra input '", input.name, "'");
    inputs.push_back({&input.name, HostTensor::zeros(input.type, std::move(none))});
  }
  return run_for_floats(model_, session_, inputs, session_.outputs().front().name);
}

}  // namespace ortgen
