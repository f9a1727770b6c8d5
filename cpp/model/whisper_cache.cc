#include "model/whisper_cache.h"

#include <algorithm>

#include "runtime/errors.h"

namespace ortgen {
namespace {

bool is_whole_pass(std::span<const WhisperRow> rows) {
  const Presents& presents = *rows[0].presents;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].presents.get() != &presents || rows[i].row != i) return false;
  }
  return presents.rows == rows.size() && presents.length == rows[0].length;
}

}  // namespace

void WhisperSequence::truncate(size_t length) {
  state.length = std::min(state.length, length);
  if (state.length == 0) state = {};
}

HostTensor WhisperSequence::read_cache(size_t layer, CachePart part) const { return cache.read(state, layer, part); }

WhisperCache::WhisperCache(const Config& config, std::shared_ptr<Device> device, ElementType type)
    : layers_(config.layers),
      heads_(config.kv_heads),
      head_size_(config.head_size),
      device_(std::move(device)),
      type_(type) {}

std::shared_ptr<const Presents> WhisperCache::keep(CacheTensors tensors, size_t rows, size_t length) {
  for (const Ort::Value& tensor : tensors) {
    const auto info = tensor.GetTensorTypeAndShapeInfo();
    const auto type = static_cast<ElementType>(info.GetElementType());
    if (type == type_ && info.GetShape() == shape(rows, length)) continue;
    throw ModelError("the graph returned a cache of ", element_name(type), shape_text(info.GetShape()),
                     ", but the config implies ", element_name(type_), shape_text(shape(rows, length)));
  }
  const size_t bytes = rows * length * bytes_per_token();
  const auto* presents = new Presents{std::move(tensors), rows, length};
  bytes_in_use_ += bytes;
  return {presents, [this, bytes](const Presents* dropped) {
            bytes_in_use_ -= bytes;
            delete dropped;
          }};
}

Past WhisperCache::gather(std::span<const WhisperRow> rows) const {
  Past past;
  if (rows[0].length == 0) return past;
  const bool is_ready = is_whole_pass(rows);
  for (size_t tensor = 0; tensor < 2 * layers_; ++tensor) {
    if (is_ready) {
      past.tensors.push_back(borrow(rows[0].presents->tensors[tensor]));
    } else {
      const Buffer& buffer = past.buffers.emplace_back(copy_rows(rows, tensor));
      past.tensors.push_back(tensor_view(*device_, {buffer.data(), type_}, shape(rows.size(), rows[0].length)));
    }
  }
  return past;
}

HostTensor WhisperCache::read(const WhisperRow& row, size_t layer, CachePart part) const {
  if (layer >= layers_) throw ArgumentError("there is no layer ", layer, " among ", layers_);
  const Shape whole = shape(1, row.length);
  HostTensor tensor = HostTensor::zeros(type_, Shape(whole.begin() + 1, whole.end()));
  if (row.length == 0) return tensor;
  const Buffer buffer = copy_rows({&row, 1}, 2 * layer + (part == CachePart::kValues));
  device_->download({buffer.data(), type_}, tensor.bytes.data(), element_count(whole));
  return tensor;
}

Shape WhisperCache::shape(size_t rows, size_t length) const {
  const size_t sizes[] = {rows, heads_, length, head_size_};
  return {std::begin(sizes), std::end(sizes)};
}

Buffer WhisperCache::copy_rows(std::span<const WhisperRow> rows, size_t tensor) const {
  const size_t length = rows[0].length, lines = rows.size() * heads_ * length;
  Buffer buffer = device_->allocate(lines * head_size_ * element_size(type_));
  for (size_t i = 0; i < rows.size(); ++i) {
    const Presents& source = *rows[i].presents;
    std::vector<RowRange> ranges;
    for (size_t head = 0; head < heads_; ++head) {
      ranges.push_back({(rows[i].row * heads_ + head) * source.length, (i * heads_ + head) * length, length});
    }
    const DevicePointer from = {const_cast<void*>(source.tensors[tensor].GetTensorRawData()), type_};
    device_->copy_rows({from, source.rows * heads_ * source.length, {buffer.data(), type_}, lines, head_size_}, ranges);
  }
  return buffer;
}

}  // namespace ortgen
