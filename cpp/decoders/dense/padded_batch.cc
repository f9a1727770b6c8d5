#include "decoders/dense/padded_batch.h"

#include <algorithm>

#include "model/graph_call.h"
#include "model/run_context.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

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

Results::Results(std::span<const Feed> feeds, size_t vocabulary, const std::shared_ptr<Device>& device,
                 RunContext& run_context)
    : context(run_context), vocab_size(vocabulary) {
  size_t rows = 0;
  for (const Feed& feed : feeds) {
    first_rows.push_back(rows);
    rows += feed.logit_rows;
  }
  logits = RoamingArray<float>(rows * vocab_size, device);
  context.clear_outputs();
}

PaddedBatch::PaddedBatch(const GraphContract& contract, std::vector<Chunk> rows, size_t mask_width)
    : contract_(contract), rows_(std::move(rows)), mask_width_(mask_width) {
  for (const Chunk& row : rows_) width_ = std::max(width_, row.tokens.size());
}

std::vector<NamedTensor> PaddedBatch::inputs() const {
  std::vector<InputRow> rows;
  for (const Chunk& row : rows_)
    rows.push_back({row.tokens, row.logit_rows, row.position, row.first_column, {}, row.spans});
  return fill_token_inputs(contract_, rows, {.mask_width = mask_width_});
}

// An input with one row for each feed must follow those rows into whichever run they are in.
std::vector<NamedTensor> PaddedBatch::rows_of_context_inputs(const Results& results, const Session& session) const {
  std::vector<NamedTensor> tensors;
  for (const auto& [name, tensor] : results.context.inputs()) {
    const Shape& declared = session.find_input(name)->shape;
    const bool required = std::ranges::count(session.inputs(), name, &TensorInfo::name) > 0;
    if (!required || declared.empty() || declared[0] >= 0) continue;
    if (static_cast<size_t>(tensor.shape[0]) != results.first_rows.size()) continue;
    std::vector<size_t> feeds;
    for (const Chunk& row : rows_) feeds.push_back(row.feed);
    tensors.push_back({&name, select_rows(tensor, feeds)});
  }
  return tensors;
}

std::vector<Ort::Value> PaddedBatch::run(GraphCall& call, const Session& session, Results& results) const {
  const std::vector<NamedTensor> own = inputs(), given = rows_of_context_inputs(results, session);
  for (const auto* tensors : {&own, &given}) {
    for (const NamedTensor& input : *tensors) call.input(*input.name, tensor_view(input.tensor));
  }
  const bool wants_logits = std::ranges::any_of(rows_, [](const Chunk& row) { return row.logit_rows > 0; });
  if (wants_logits && !contract_.logits)
    throw ModelError("this model only scores text: it has no logits to generate from");
  std::vector<size_t> others;
  for (const std::string& name : contract_.other_outputs) others.push_back(call.output(name));
  const size_t logits_index = contract_.logits ? call.output(contract_.logits->name) : 0;

  std::vector<Ort::Value> outputs;
  // As one piece of work: the outputs lie in the session's arena, where another thread's replay would overwrite them.
  session.device()->execute([&] {
    outputs = call.run();
    for (size_t i = 0; i < others.size(); ++i) {
      record(contract_.other_outputs[i], copy_to_host(outputs[others[i]], *session.device()), results.context);
    }
    if (!wants_logits) return;
    Ort::Value& logits = outputs[logits_index];
    take_logits({logits.GetTensorMutableRawData(), contract_.logits->type},
                logits.GetTensorTypeAndShapeInfo().GetShape(), is_on_host(logits) ? host_device() : session.device(),
                results);
  });
  return outputs;
}

void PaddedBatch::take_logits(DevicePointer logits, const Shape& shape, const std::shared_ptr<Device>& owner,
                              Results& results) const {
  const size_t vocab_size = results.vocab_size, given = element_count(shape) / vocab_size;
  const size_t per_row = given / rows_.size();  // A row's logits are for this many of its last columns.
  bool fits = !shape.empty() && static_cast<size_t>(shape.back()) == vocab_size;
  std::vector<RowRange> ranges;
  size_t taken = 0;
  for (size_t r = 0; r < rows_.size(); ++r) {
    const Chunk& row = rows_[r];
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

void PaddedBatch::record(const std::string& name, const HostTensor& output, RunContext& context) const {
  if (output.shape.empty() || static_cast<size_t>(output.shape[0]) != rows_.size()) {
    return context.record_output(name, rows_.front().feed, output);
  }
  for (size_t r = 0; r < rows_.size(); ++r) context.record_output(name, rows_[r].feed, select_rows(output, {&r, 1}));
}

}  // namespace ortgen
