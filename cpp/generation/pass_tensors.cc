#include "generation/pass_tensors.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "model/model.h"
#include "model/run_context.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

HostTensor stack(HostTensor first, const HostTensor& second) {
  first.shape.insert(first.shape.begin(), 2);
  first.bytes.insert(first.bytes.end(), second.bytes.begin(), second.bytes.end());
  return first;
}

}  // namespace

PassTensors::PassTensors(const Model& model, RunContext& context, PassWindow window,
                         const InterruptCheck& check_interrupt)
    : model_(model), context_(context), window_(std::move(window)), check_interrupt_(check_interrupt) {}

size_t PassTensors::tokens_before(const Line& line, size_t column) const {
  const size_t generated = column - std::min(column, window_.prompt_width);
  return std::min(std::min(column, line.prompt_length) + generated, line.row->length());
}

// [rows, columns] of value(row, position), or `padding` where a column holds none of the row's tokens.
template <class Value>
HostTensor PassTensors::integer_grid(size_t first_column, int64_t padding, Value value) const {
  std::vector<int64_t> grid;
  for (const Line& line : window_.lines) {
    for (size_t column = first_column; column < window_.end; ++column) {
      const size_t position = tokens_before(line, column);
      const bool is_token = tokens_before(line, column + 1) > position;
      grid.push_back(is_token ? static_cast<int64_t>(value(*line.row, position)) : padding);
    }
  }
  return HostTensor::copy_of<int64_t>(grid, shape_of(window_.lines.size(), window_.end - first_column));
}

HostTensor PassTensors::input(const std::string& name) {
  const ModelSpec& spec = model_.spec();
  if (name == spec.names.input_ids) {
    return integer_grid(window_.begin, spec.pad_token_id, [](const Row& row, size_t at) { return row.tokens()[at]; });
  }
  if (name == spec.names.attention_mask) return integer_grid(0, 0, [](const Row&, size_t) { return 1; });
  if (name == spec.names.position_ids) return integer_grid(window_.begin, 0, [](const Row&, size_t at) { return at; });
  if (auto past = named_cache(name, false)) return std::move(*past);
  throw ArgumentError("the model has no input named '", name, "'");
}

HostTensor PassTensors::output(const std::string& name) {
  if (name == model_.spec().names.logits) return logits();
  if (auto present = named_cache(name, true)) return std::move(*present);
  return other_output(name);
}

// A fork with exactly the first `length` tokens in its cache.
Row PassTensors::cached_branch(const Line& line, size_t length) const {
  Row row = line.row->branch(length, length);
  const Work work{&row};
  if (row.cached() < length)
    feed_until_logits(model_, context_, {&work, 1}, default_chunk_size(model_), check_interrupt_);
  return row;
}

// Forks that have yet to be fed the window. A line with no token in it gets an empty row.
std::vector<Row> PassTensors::rows_to_replay() const {
  std::vector<Row> rows;
  for (const Line& line : window_.lines) {
    const size_t begin = tokens_before(line, window_.begin), end = tokens_before(line, window_.end);
    Row& row = rows.emplace_back();
    if (begin == end) continue;
    row = cached_branch(line, begin);
    row.append(line.row->tokens().subspan(begin, end - begin));
  }
  return rows;
}

HostTensor PassTensors::logits() {
  const size_t width = window_.end - window_.begin, vocab_size = model_.spec().vocab_size;
  auto all = HostTensor::zeros(ElementType::kFloat32, shape_of(window_.lines.size(), width, vocab_size));
  std::vector<Row> rows = rows_to_replay();
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t begin = tokens_before(window_.lines[i], window_.begin);
    const Work work{.row = &rows[i], .visit = [&](size_t position, std::span<const float> row) {
                      const size_t offset = (i * width + position - begin) * row.size_bytes();
                      std::memcpy(&all.bytes[offset], row.data(), row.size_bytes());
                    }};
    feed_until_logits(model_, context_, {&work, 1}, visiting_chunk_size(model_), check_interrupt_);
    rows[i] = Row();
  }
  return all;
}

// The context keeps the outputs of one forward call only, so the window is replayed in one.
HostTensor PassTensors::other_output(const std::string& name) {
  if (!context_.output(name)) throw ArgumentError("the model has no output named '", name, "'");
  std::vector<Row> rows = rows_to_replay();
  std::vector<Work> works;
  for (Row& row : rows) {
    if (row.length() > 0) works.push_back({&row, row.unfed().size()});
  }
  if (!works.empty()) run_pass(model_, context_, works);
  HostTensor output = context_.output(name).value();
  if (works.empty() || output.shape.empty() || std::cmp_not_equal(output.shape[0], works.size())) return output;
  // A row that has finished was not fed, and gets zeros, so that the others keep their places.
  const size_t row_bytes = output.bytes.size() / works.size();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].length() == 0) output.bytes.insert(output.bytes.begin() + i * row_bytes, row_bytes, std::byte{0});
  }
  output.shape[0] = static_cast<int64_t>(rows.size());
  return output;
}

std::optional<HostTensor> PassTensors::named_cache(const std::string& name, bool present) {
  const TensorNames& names = model_.spec().names;
  const size_t column = present ? window_.end : window_.begin;
  for (size_t number = 0, next = 0; number < model_.spec().layers; ++number) {
    if (std::ranges::binary_search(model_.spec().recurrent_layers, number)) continue;
    const size_t layer = next++;
    const auto is = [&](const std::string& pattern) { return !pattern.empty() && name == layer_name(pattern, number); };
    if (is(present ? names.present_key : names.past_key)) return cache(layer, CachePart::kKeys, column);
    if (is(present ? names.present_value : names.past_value)) return cache(layer, CachePart::kValues, column);
    if (is(present ? names.present : names.past)) {
      return stack(cache(layer, CachePart::kKeys, column), cache(layer, CachePart::kValues, column));
    }
  }
  return std::nullopt;
}

// [rows, kv_heads, column, head_size]: each row's tokens up to `column`, then zeros.
HostTensor PassTensors::cache(size_t layer, CachePart part, size_t column) {
  HostTensor all;
  for (size_t i = 0; i < window_.lines.size(); ++i) {
    const size_t length = tokens_before(window_.lines[i], column);
    // One token is read even for an empty past, to learn the type and the sizes.
    const Row row = cached_branch(window_.lines[i], std::max<size_t>(length, 1));
    const HostTensor piece = row.cache()->read_cache(layer, part);
    const auto heads = static_cast<size_t>(piece.shape[0]);
    const size_t token_bytes = static_cast<size_t>(piece.shape[2]) * element_size(piece.type);
    if (i == 0) all = HostTensor::zeros(piece.type, shape_of(window_.lines.size(), heads, column, piece.shape[2]));
    for (size_t head = 0; head < heads && length > 0; ++head) {
      std::memcpy(&all.bytes[(i * heads + head) * column * token_bytes], &piece.bytes[head * length * token_bytes],
                  length * token_bytes);
    }
  }
  return all;
}

}  // namespace ortgen
