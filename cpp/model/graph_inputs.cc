#include "model/graph_inputs.h"

#include <algorithm>
#include <numeric>

#include "kernels/half.h"
#include "model/embedder.h"
#include "ops/spans.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

template <class T>
void store(std::span<const int64_t> values, HostTensor& tensor) {
  std::ranges::transform(values, reinterpret_cast<T*>(tensor.bytes.data()),
                         [](int64_t v) { return static_cast<T>(v); });
}

NamedTensor scalar(const TensorInfo& input, int64_t value) {
  return fill_integers(input, Shape(input.shape.size(), 1), {&value, 1});
}

NamedTensor list(const TensorInfo& input, std::span<const int64_t> values) {
  return fill_integers(input, shape_of(values.size()), values);
}

// [rows, columns], or [1, 1, columns] for an input of rank 3.
NamedTensor grid(const TensorInfo& input, size_t rows, std::span<const int64_t> values) {
  Shape shape = shape_of(rows, values.size() / rows);
  if (input.shape.size() == 3 && rows == 1) shape.insert(shape.begin(), 1);
  return fill_integers(input, std::move(shape), values);
}

// Multi-axis rotary embedding takes [3, rows, columns]: time, height and width. `indices` are [rows, columns].
NamedTensor position_grid(const TensorInfo& input, std::span<const InputRow> rows, std::span<const int64_t> indices) {
  constexpr size_t kAxes = std::tuple_size_v<Position>;
  if (input.shape.size() != 3 || input.shape[0] != kAxes) return grid(input, rows.size(), indices);
  const size_t width = indices.size() / rows.size();
  std::vector<int64_t> values;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    for (size_t i = 0; i < indices.size(); ++i) {
      const Spans* spans = rows[i / width].spans;
      values.push_back(spans ? static_cast<int64_t>(spans->position(indices[i])[axis]) : indices[i]);
    }
  }
  return fill_integers(input, shape_of(kAxes, rows.size(), width), values);
}

// [rows, columns, the embedder's width], with zeros for padding.
NamedTensor embedding_grid(const GraphContract& contract, std::span<const InputRow> rows, size_t columns) {
  const std::vector<float> values = contract.embedder->embed(rows);
  const size_t width = contract.embedder->width();
  HostTensor padded = HostTensor::zeros(ElementType::kFloat32, shape_of(rows.size(), columns, width));
  const float* next = values.data();
  for (size_t r = 0; r < rows.size(); next += rows[r++].tokens.size() * width)
    std::copy_n(next, rows[r].tokens.size() * width,
                reinterpret_cast<float*>(padded.bytes.data()) + r * columns * width);
  return {&contract.inputs_embeds->name, fill_floats(*contract.inputs_embeds, padded)};
}

// [rows, columns]
std::vector<int64_t> tokens_seen_ahead(std::span<const InputRow> rows, size_t columns) {
  std::vector<int64_t> ahead(rows.size() * columns);
  for (size_t r = 0; r < rows.size(); ++r) {
    const size_t first = rows[r].position, end = first + rows[r].tokens.size();
    for (size_t index = first; rows[r].spans && index < end; ++index)
      ahead[r * columns + index - first] =
          static_cast<int64_t>(std::min(rows[r].spans->visible_end(index), end) - index - 1);
  }
  return ahead;
}

// Indices into the flattened [rows, width].
std::vector<int64_t> wanted_positions(std::span<const InputRow> rows, size_t width) {
  std::vector<int64_t> wanted;
  for (size_t r = 0; r < rows.size(); ++r) {
    const size_t end = r * width + rows[r].tokens.size();
    for (size_t i = end - rows[r].logit_rows; i < end; ++i) wanted.push_back(static_cast<int64_t>(i));
  }
  if (wanted.empty()) wanted.push_back(0);  // Not every operator takes an empty tensor.
  return wanted;
}

}  // namespace

std::vector<NamedTensor> fill_token_inputs(const GraphContract& contract, std::span<const InputRow> rows,
                                           Padding padding) {
  size_t width = padding.width, mask_width = padding.mask_width;
  for (const InputRow& row : rows) {
    width = std::max(width, row.tokens.size());
    mask_width = std::max(mask_width, row.first_column + row.position + row.tokens.size());
  }
  const size_t count = rows.size();
  std::vector<int64_t> ids(count * width, padding.token), positions(ids.size()), mask(count * mask_width);
  std::vector<int64_t> types(contract.token_type_ids ? ids.size() : 0);
  size_t keep = 1;
  for (size_t r = 0; r < count; ++r) {
    const InputRow& row = rows[r];
    std::ranges::copy(row.tokens, ids.data() + r * width);
    if (!types.empty()) std::ranges::copy(row.types, types.data() + r * width);
    int64_t* first = positions.data() + r * width;
    std::iota(first, first + width, padding.first_position + static_cast<int64_t>(row.position));
    std::fill_n(mask.data() + r * mask_width + row.first_column, row.position + row.tokens.size(), 1);
    keep = std::max(keep, width - row.tokens.size() + row.logit_rows);
  }

  const GraphContract& c = contract;
  std::vector<NamedTensor> tensors;
  if (c.input_ids) tensors.push_back(grid(*c.input_ids, count, ids));
  if (c.embedder) tensors.push_back(embedding_grid(c, rows, width));
  if (c.attention_mask) tensors.push_back(grid(*c.attention_mask, count, mask));
  if (c.position_ids) tensors.push_back(position_grid(*c.position_ids, rows, positions));
  if (c.token_type_ids) tensors.push_back(grid(*c.token_type_ids, count, types));
  if (c.cache_position) tensors.push_back(list(*c.cache_position, std::span(positions).first(width)));
  if (c.use_cache_branch) tensors.push_back(scalar(*c.use_cache_branch, rows.front().position > 0));
  if (c.logits_to_keep) tensors.push_back(scalar(*c.logits_to_keep, static_cast<int64_t>(keep)));
  if (c.logit_rows) tensors.push_back(list(*c.logit_rows, wanted_positions(rows, width)));
  if (c.ahead && c.sees_ahead) {
    const std::vector<int64_t> ahead = tokens_seen_ahead(rows, width);
    tensors.push_back(grid(*c.ahead, count, ahead));
    tensors.push_back(scalar(*c.sees_ahead, std::ranges::max(ahead) > 0));
  }
  return tensors;
}

NamedTensor fill_integers(const TensorInfo& input, Shape shape, std::span<const int64_t> values) {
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

HostTensor fill_floats(const TensorInfo& input, const HostTensor& values) {
  if (input.type != ElementType::kFloat16 && input.type != ElementType::kBfloat16) return values;
  HostTensor halves = HostTensor::zeros(input.type, values.shape);
  const std::span floats(reinterpret_cast<const float*>(values.bytes.data()), element_count(values.shape));
  if (input.type == ElementType::kFloat16) {
    std::ranges::transform(floats, reinterpret_cast<kernels::Half*>(halves.bytes.data()), kernels::to_half);
  } else {
    std::ranges::transform(floats, reinterpret_cast<kernels::BrainFloat*>(halves.bytes.data()),
                           kernels::to_brain_float);
  }
  return halves;
}

}  // namespace ortgen
