#include "model/text_encoder.h"

#include <algorithm>

#include "model/graph_inputs.h"
#include "model/model.h"
#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

// Best first. sentence_embedding is the end of a whole sentence-transformers pipeline.
constexpr std::string_view kOutputs[] = {"logits", "sentence_embedding", "last_hidden_state", "token_embeddings"};

void check_input(const TensorInfo& input, const TensorNames& names) {
  const std::string known[] = {names.input_ids, names.attention_mask, names.token_type_ids, names.position_ids};
  if (!std::ranges::count(known, input.name)) {
    throw ModelError("it is not a text encoder: it has the input ", input.name, ", and an encoder takes only ",
                     known[0], ", ", known[1], ", ", known[2], " and ", known[3]);
  }
  if (!is_index_type(input.type) || (!input.shape.empty() && input.shape.size() != 2)) {
    throw ModelError("its input ", input.name, " must be int32 or int64, with the shape [batch, tokens]");
  }
}

const TensorInfo& choose_output(const Session& session) {
  for (const std::string_view name : kOutputs) {
    if (const TensorInfo* output = session.find_output(name)) return *output;
  }
  return session.outputs().at(0);
}

size_t fixed_size(const TensorInfo& input, size_t axis) {
  return input.shape.empty() ? 0 : static_cast<size_t>(std::max<int64_t>(input.shape[axis], 0));
}

}  // namespace

TextEncoder::TextEncoder(std::shared_ptr<const Model> model, int32_t first_position)
    : model_(std::move(model)), contract_(model_->session(), model_->spec()), first_position_(first_position) {
  const TensorNames& names = model_->spec().names;
  for (const TensorInfo& input : model_->session().inputs()) check_input(input, names);
  if (!contract_.input_ids) throw ModelError("it is not a text encoder: it has no input ", names.input_ids);
  shape_.fixed_rows = fixed_size(*contract_.input_ids, 0);
  shape_.fixed_length = fixed_size(*contract_.input_ids, 1);
  shape_.has_mask = contract_.attention_mask.has_value();

  const TensorInfo& output = choose_output(model_->session());
  shape_.output = output.name;
  Shape shape = output.shape;
  if (shape.empty() || shape.back() <= 0) {  // Left open by the exporter, so a run must tell.
    const std::vector<int32_t> row = {model_->spec().pad_token_id};
    const std::vector<size_t> found = run({&row, 1}, {}).shape;
    shape.assign(found.begin(), found.end());
  }
  if ((shape.size() != 2 && shape.size() != 3) || shape.back() == 0) {
    throw ModelError("its output ", output.name, " has the shape ", shape_text(shape),
                     ", but must be [batch, width] or [batch, tokens, width]");
  }
  shape_.per_token = shape.size() == 3;
  shape_.width = static_cast<size_t>(shape.back());
}

FloatOutput TextEncoder::forward(Rows rows, Rows types) const {
  if (rows.empty()) throw ArgumentError("an encoder needs at least one row");
  const size_t longest = std::ranges::max_element(rows, {}, &std::vector<int32_t>::size)->size();
  if ((shape_.fixed_rows && rows.size() > shape_.fixed_rows) ||
      (shape_.fixed_length && longest > shape_.fixed_length)) {
    throw ArgumentError(rows.size(), " rows of up to ", longest, " tokens do not fit the graph's fixed shape");
  }
  FloatOutput output = run(rows, types);
  const std::vector<size_t>& shape = output.shape;
  if (shape.size() != (shape_.per_token ? 3u : 2u) || shape[0] < rows.size() || shape.back() != shape_.width ||
      (shape_.per_token && shape[1] < longest)) {
    throw ModelError("the graph gave ", shape_.output, " the shape ", shape_text(Shape(shape.begin(), shape.end())),
                     " for ", rows.size(), " rows of up to ", longest, " tokens");
  }
  return output;
}

FloatOutput TextEncoder::run(Rows rows, Rows types) const {
  std::vector<InputRow> batch;
  for (const std::vector<int32_t>& tokens : rows) batch.push_back({tokens});
  for (size_t i = 0; i < types.size(); ++i) {
    if (i >= rows.size() || types[i].size() > rows[i].size()) throw ArgumentError("there are more types than tokens");
    batch[i].types = types[i];
  }
  // A fixed batch is filled out with copies of the last row, since a row with nothing to attend to may give NaN.
  batch.resize(std::max(batch.size(), shape_.fixed_rows), InputRow{rows.back()});
  const Padding padding = {shape_.fixed_length, shape_.fixed_length, model_->spec().pad_token_id, first_position_};
  return run_for_floats(*model_, model_->session(), fill_token_inputs(contract_, batch, padding), shape_.output);
}

}  // namespace ortgen
