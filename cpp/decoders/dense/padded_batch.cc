#include "decoders/dense/padded_batch.h"

#include <algorithm>
#include <cstring>

#include "model/graph_call.h"
#include "model/run_context.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

template <class T>
void store(std::span<const int64_t> values, HostTensor& tensor) {
  std::ranges::transform(values, reinterpret_cast<T*>(tensor.bytes.data()),
                         [](int64_t v) { return static_cast<T>(v); });
}

// `values` in the type that `input` declares.
NamedTensor integers(const TensorInfo& input, Shape shape, std::span<const int64_t> values) {
  HostTensor tensor = HostTensor::zeros(input.type, std::move(shape));
  switch (input.type) {
    case ElementType::kInt64:
      store<int64_t>(values, tensor);
      break;
    case ElementType::kInt32:
      store<int32_t>(values, tensor);
      break;
    case ElementType::kFloat32:
      store<float>(values, tensor);
      break;
    case ElementType::kBool:
      store<bool>(values, tensor);
      break;
    default:
      throw ModelError("the input '", input.name, "' must hold integers, not ", element_name(input.type));
  }
  return {&input.name, std::move(tensor)};
}

NamedTensor scalar(const TensorInfo& input, int64_t value) {
  return integers(input, Shape(input.shape.size(), 1), {&value, 1});
}

NamedTensor list(const TensorInfo& input, std::span<const int64_t> values) {
  return integers(input, {static_cast<int64_t>(values.size())}, values);
}

// The given indices along axis 0.
HostTensor select_rows(const HostTensor& tensor, std::span<const size_t> rows) {
  HostTensor selected{tensor.type, tensor.shape, {}};
  selected.shape[0] = static_cast<int64_t>(rows.size());
  const size_t stride = tensor.bytes.size() / tensor.shape[0];
  for (size_t row : rows) {
    const auto start = tensor.bytes.begin() + row * stride;
    selected.bytes.insert(selected.bytes.end(), start, start + stride);
  }
  return selected;
}

}  // namespace

Results::Results(std::span<const Feed> feeds, size_t vocab_size, const std::shared_ptr<Device>& device,
                 RunContext& run_context)
    : context(run_context) {
  size_t rows = 0;
  for (const Feed& feed : feeds) {
    first_rows.push_back(rows);
    rows += feed.logit_rows;
  }
  logits = RoamingArray<float>(rows * vocab_size, device);
  context.clear_outputs();
}

Pass::Pass(const GraphContract& contract, std::vector<Piece> rows, size_t mask_width)
    : contract_(contract), rows_(std::move(rows)), mask_width_(mask_width) {
  for (const Piece& row : rows_) {
    width_ = std::max(width_, row.tokens.size());
    mask_width_ = std::max(mask_width_, row.first_column + row.position + row.tokens.size());
  }
}

// [rows, columns], or [1, 1, columns] for an input of rank 3.
Shape Pass::batch_shape(const TensorInfo& input, size_t columns) const {
  Shape shape = {static_cast<int64_t>(rows_.size()), static_cast<int64_t>(columns)};
  if (input.shape.size() == 3 && rows_.size() == 1) shape.insert(shape.begin(), 1);
  return shape;
}

// Indices into the flattened [rows, width_].
std::vector<int64_t> Pass::wanted_positions() const {
  std::vector<int64_t> wanted;
  for (size_t r = 0; r < rows_.size(); ++r) {
    const size_t end = r * width_ + rows_[r].tokens.size();
    for (size_t i = end - rows_[r].logit_rows; i < end; ++i) wanted.push_back(static_cast<int64_t>(i));
  }
  return wanted;
}

std::vector<NamedTensor> Pass::inputs() const {
  std::vector<int64_t> ids(rows_.size() * width_), positions(ids.size()), mask(rows_.size() * mask_width_);
  size_t keep = 1;
  for (size_t r = 0; r < rows_.size(); ++r) {
    const Piece& row = rows_[r];
    std::ranges::copy(row.tokens, &ids[r * width_]);
    for (size_t i = 0; i < row.tokens.size(); ++i) positions[r * width_ + i] = static_cast<int64_t>(row.position + i);
    std::fill_n(&mask[r * mask_width_ + row.first_column], row.position + row.tokens.size(), 1);
    keep = std::max(keep, width_ - row.tokens.size() + row.logit_rows);
  }

  const GraphContract& c = contract_;
  std::vector<NamedTensor> tensors;
  tensors.push_back(integers(c.input_ids, batch_shape(c.input_ids, width_), ids));
  if (c.attention_mask)
    tensors.push_back(integers(*c.attention_mask, batch_shape(*c.attention_mask, mask_width_), mask));
  if (c.position_ids) tensors.push_back(integers(*c.position_ids, batch_shape(*c.position_ids, width_), positions));
  if (c.cache_position) tensors.push_back(list(*c.cache_position, std::span(positions).first(width_)));
  if (c.use_cache_branch) tensors.push_back(scalar(*c.use_cache_branch, rows_.front().position > 0));
  if (c.logits_to_keep) tensors.push_back(scalar(*c.logits_to_keep, static_cast<int64_t>(keep)));
  if (c.logit_rows) {
    std::vector<int64_t> wanted = wanted_positions();
    if (wanted.empty()) wanted.push_back(0);  // Not every operator takes an empty tensor.
    tensors.push_back(list(*c.logit_rows, wanted));
  }
  return tensors;
}

// An input with one row for each feed must follow those rows into whichever pass they are in.
std::vector<NamedTensor> Pass::rows_of_context_inputs(const Results& results, const Session& session) const {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, tensor] : results.context.inputs()) {
    const Shape& declared = session.find_input(name)->shape;
    const bool required = std::ranges::count(session.inputs(), name, &TensorInfo::name) > 0;
    if (!required || declared.empty() || declared[0] >= 0) continue;
    if (static_cast<size_t>(tensor.shape[0]) != results.first_rows.size()) continue;
    std::vector<size_t> feeds;
    for (const Piece& row : rows_) feeds.push_back(row.feed);
    tensors.push_back({&name, select_rows(tensor, feeds)});
  }
  return tensors;
}

void Pass::run(GraphCall& call, const Session& session, Results& results) const {
  const std::vector<NamedTensor> own = inputs(), given = rows_of_context_inputs(results, session);
  for (const auto* tensors : {&own, &given}) {
    for (const NamedTensor& input : *tensors) call.input(*input.name, tensor_view(input.tensor));
  }
  const bool wants_logits = std::ranges::any_of(rows_, [](const Piece& row) { return row.logit_rows > 0; });
  if (wants_logits && !contract_.logits)
    throw ModelError("this model only scores text: it has no logits to generate from");
  std::vector<size_t> others;
  for (const std::string& name : contract_.other_outputs) others.push_back(call.output(name));
  const size_t logits_index = contract_.logits ? call.output(contract_.logits->name) : 0;

  std::vector<Ort::Value> outputs = call.run();
  for (size_t i = 0; i < others.size(); ++i) {
    record(contract_.other_outputs[i], copy_to_host(outputs[others[i]], *session.device()), results.context);
  }
  if (!wants_logits) return;
  Ort::Value& logits = outputs[logits_index];
  take_logits({logits.GetTensorMutableRawData(), contract_.logits->type}, logits.GetTensorTypeAndShapeInfo().GetShape(),
              is_on_host(logits) ? host_device() : session.device(), results);
}

void Pass::take_logits(DevicePointer logits, const Shape& shape, const std::shared_ptr<Device>& owner,
                       Results& results) const {
  const size_t vocab_size = contract_.vocab_size, given = element_count(shape) / vocab_size;
  const size_t per_row = given / rows_.size();  // A row's logits are for this many of its last columns.
  bool fits = !shape.empty() && static_cast<size_t>(shape.back()) == vocab_size;
  std::vector<RowRange> ranges;
  size_t taken = 0;
  for (size_t r = 0; r < rows_.size(); ++r) {
    const Piece& row = rows_[r];
    if (row.logit_rows == 0) continue;
    const size_t from_end = width_ - row.tokens.size() + row.logit_rows;
    ranges.push_back({contract_.logit_rows ? taken : (r + 1) * per_row - from_end, row.first_result, row.logit_rows});
    taken += row.logit_rows;
    fits = fits && (contract_.logit_rows ? taken <= given : from_end <= per_row && per_row <= width_);
  }
  if (!fits) {
    throw ModelError("the graph gave logits of shape ", shape_text(shape), " for ", rows_.size(), " rows of ", width_,
                     " tokens, but the config has vocab_size ", vocab_size);
  }
  const RowTransfer transfer = {
      logits, given, {results.logits.on(owner), ElementType::kFloat32}, results.logits.size() / vocab_size, vocab_size};
  owner->copy_rows(transfer, ranges);
}

void Pass::record(const std::string& name, const HostTensor& output, RunContext& context) const {
  if (output.shape.empty() || static_cast<size_t>(output.shape[0]) != rows_.size()) {
    return context.record_output(name, rows_.front().feed, output);
  }
  for (size_t r = 0; r < rows_.size(); ++r) context.record_output(name, rows_[r].feed, select_rows(output, {&r, 1}));
}

}  // namespace ortgen
