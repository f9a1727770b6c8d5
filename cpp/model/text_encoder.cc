#include "model/text_encoder.h"

#include <algorithm>

#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

constexpr std::string_view kIds = "input_ids";
constexpr std::string_view kMask = "attention_mask";
constexpr std::string_view kTypes = "token_type_ids";
constexpr std::string_view kPositions = "position_ids";
// Best first. sentence_embedding is the end of a whole sentence-transformers pipeline.
constexpr std::string_view kOutputs[] = {"logits", "sentence_embedding", "last_hidden_state", "token_embeddings"};

void check_input(const TensorInfo& input) {
  if (input.name != kIds && input.name != kMask && input.name != kTypes && input.name != kPositions) {
    throw ModelError("it is not a text encoder: it has the input ", input.name, ", and an encoder takes only ", kIds,
                     ", ", kMask, ", ", kTypes, " and ", kPositions);
  }
  const bool is_integer = input.type == ElementType::kInt32 || input.type == ElementType::kInt64;
  if (!is_integer || (!input.shape.empty() && input.shape.size() != 2)) {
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

template <class T, class Value>
void fill(HostTensor& tensor, const Value& value_at) {
  T* next = reinterpret_cast<T*>(tensor.bytes.data());
  for (int64_t row = 0; row < tensor.shape[0]; ++row) {
    for (int64_t column = 0; column < tensor.shape[1]; ++column) *next++ = static_cast<T>(value_at(row, column));
  }
}

}  // namespace

TextEncoder::TextEncoder(const GraphSource& source, const SessionSettings& settings, int32_t pad_id,
                         int32_t first_position)
    : session_(std::make_unique<Session>(source, settings)), pad_id_(pad_id), first_position_(first_position) {
  std::ranges::for_each(session_->inputs(), check_input);
  const auto ids = std::ranges::find(session_->inputs(), kIds, &TensorInfo::name);
  if (ids == session_->inputs().end()) throw ModelError("it is not a text encoder: it has no input ", kIds);
  contract_.fixed_rows = fixed_size(*ids, 0);
  contract_.fixed_length = fixed_size(*ids, 1);
  contract_.has_mask = std::ranges::count(session_->inputs(), kMask, &TensorInfo::name) > 0;

  const TensorInfo& output = choose_output(*session_);
  contract_.output = output.name;
  Shape shape = output.shape;
  if (shape.empty() || shape.back() <= 0) {  // Left open by the exporter, so a run must tell.
    const std::vector<int32_t> row = {pad_id};
    const std::vector<size_t> found = run({&row, 1}).shape;
    shape.assign(found.begin(), found.end());
  }
  if ((shape.size() != 2 && shape.size() != 3) || shape.back() == 0) {
    throw ModelError("its output ", output.name, " has the shape ", shape_text(shape),
                     ", but must be [batch, width] or [batch, tokens, width]");
  }
  contract_.per_token = shape.size() == 3;
  contract_.width = static_cast<size_t>(shape.back());
}

TextEncoder::~TextEncoder() = default;

TextEncoder::Output TextEncoder::forward(std::span<const std::vector<int32_t>> rows) const {
  if (rows.empty()) throw ArgumentError("an encoder needs at least one row");
  const size_t longest = std::ranges::max_element(rows, {}, &std::vector<int32_t>::size)->size();
  if ((contract_.fixed_rows && rows.size() > contract_.fixed_rows) ||
      (contract_.fixed_length && longest > contract_.fixed_length)) {
    throw ArgumentError(rows.size(), " rows of up to ", longest, " tokens do not fit the graph's fixed shape");
  }
  Output output = run(rows);
  const std::vector<size_t>& shape = output.shape;
  if (shape.size() != (contract_.per_token ? 3u : 2u) || shape[0] < rows.size() || shape.back() != contract_.width ||
      (contract_.per_token && shape[1] < longest)) {
    throw ModelError("the graph gave ", contract_.output, " the shape ", shape_text(Shape(shape.begin(), shape.end())),
                     " for ", rows.size(), " rows of up to ", longest, " tokens");
  }
  return output;
}

HostTensor TextEncoder::make_input(const TensorInfo& input, std::span<const std::vector<int32_t>> rows,
                                   const Shape& shape) const {
  HostTensor tensor = HostTensor::zeros(input.type, shape);
  if (input.name == kTypes) return tensor;  // A lone text is all of type 0.
  const bool is_ids = input.name == kIds, is_mask = input.name == kMask;
  const auto value_at = [&](size_t row, size_t column) -> int64_t {
    // A fixed batch is filled out with copies of the last row, since a row with nothing to attend to may give NaN.
    const std::vector<int32_t>& tokens = rows[std::min(row, rows.size() - 1)];
    if (is_ids) return column < tokens.size() ? tokens[column] : pad_id_;
    return is_mask ? column < tokens.size() : first_position_ + static_cast<int64_t>(column);
  };
  input.type == ElementType::kInt64 ? fill<int64_t>(tensor, value_at) : fill<int32_t>(tensor, value_at);
  return tensor;
}

TextEncoder::Output TextEncoder::run(std::span<const std::vector<int32_t>> rows) const {
  const size_t longest = std::ranges::max_element(rows, {}, &std::vector<int32_t>::size)->size();
  const Shape shape = {static_cast<int64_t>(std::max(rows.size(), contract_.fixed_rows)),
                       static_cast<int64_t>(std::max(longest, contract_.fixed_length))};
  std::vector<const char*> names;
  std::vector<HostTensor> tensors;
  for (const TensorInfo& input : session_->inputs()) {
    names.push_back(input.name.c_str());
    tensors.push_back(make_input(input, rows, shape));
  }
  std::vector<Ort::Value> inputs;
  for (const HostTensor& tensor : tensors) inputs.push_back(tensor_view(tensor));

  const char* wanted = contract_.output.c_str();
  const auto results = session_->ort().Run(Ort::RunOptions(), names.data(), inputs.data(), inputs.size(), &wanted, 1);
  const auto info = results[0].GetTensorTypeAndShapeInfo();
  const Shape found = info.GetShape();
  Output output = {{found.begin(), found.end()}, std::vector<float>(info.GetElementCount())};
  convert_to_float(results[0].GetTensorRawData(), static_cast<ElementType>(info.GetElementType()), output.values.size(),
                   output.values.data());
  return output;
}

}  // namespace ortgen
