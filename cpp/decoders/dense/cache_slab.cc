#include "decoders/dense/cache_slab.h"

#include "model/graph_call.h"
#include "runtime/errors.h"

namespace ortgen {

CacheSlab::CacheSlab(const DecoderContract& contract, std::shared_ptr<Device> device, size_t rows, size_t columns,
                     std::atomic<size_t>& bytes_in_use)
    : contract_(contract),
      device_(std::move(device)),
      bytes_in_use_(bytes_in_use),
      rows_(rows),
      columns_(columns),
      present_(contract.cache.size()) {
  for (const CacheTensor& tensor : contract.cache) {
    past_.push_back(device_->allocate(tensor.bytes(rows, columns)));
    device_->zero({past_.back().data(), tensor.type}, flat_rows(tensor) * tensor.head_size);
  }
  for (const Buffer& buffer : past_) bytes_in_use_ += buffer.bytes;
}

CacheSlab::~CacheSlab() {
  for (size_t i = 0; i < past_.size(); ++i) bytes_in_use_ -= past_[i].bytes + present_[i].bytes;
}

// The index of a head_size vector in a buffer.
size_t CacheSlab::flat_row(const CacheTensor& tensor, size_t plane, size_t row, size_t head, size_t column) const {
  return ((plane * rows_ + row) * tensor.heads + head) * columns_ + column;
}

void CacheSlab::copy(const CacheSlab& source, const Columns& from, size_t row, size_t column) {
  if (from.count == 0) return;
  std::vector<RowRange> ranges;
  for (size_t i = 0; i < past_.size(); ++i) {
    const CacheTensor& tensor = contract_.cache[i];
    ranges.clear();
    for (size_t plane = 0; plane < tensor.planes; ++plane) {
      for (size_t head = 0; head < tensor.heads; ++head) {
        ranges.push_back({source.flat_row(tensor, plane, from.row, head, from.column),
                          flat_row(tensor, plane, row, head, column), from.count});
      }
    }
    device_->copy_rows({{source.past_[i].data(), tensor.type},
                        source.flat_rows(tensor),
                        {past_[i].data(), tensor.type},
                        flat_rows(tensor),
                        tensor.head_size},
                       ranges);
  }
}

HostTensor CacheSlab::read(size_t layer, CachePart part, const Columns& columns) const {
  const bool combined = contract_.cache.front().planes == 2;
  const size_t layers = combined ? past_.size() : past_.size() / 2, half = part == CachePart::kValues;
  if (layer >= layers) throw ArgumentError("layer ", layer, " is out of range: the model has ", layers);
  const size_t index = combined ? layer : 2 * layer + half;
  const CacheTensor& tensor = contract_.cache[index];
  HostTensor result = HostTensor::zeros(tensor.type, shape_of(tensor.heads, columns.count, tensor.head_size));
  if (columns.count == 0) return result;

  std::vector<RowRange> ranges;
  for (size_t head = 0; head < tensor.heads; ++head) {
    ranges.push_back({flat_row(tensor, combined ? half : 0, columns.row, head, columns.column), head * columns.count,
                      columns.count});
  }
  const Buffer packed = device_->allocate(result.bytes.size());
  const DevicePointer target = {packed.data(), tensor.type};
  device_->copy_rows(
      {{past_[index].data(), tensor.type}, flat_rows(tensor), target, tensor.heads * columns.count, tensor.head_size},
      ranges);
  device_->download(target, result.bytes.data(), element_count(result.shape));
  return result;
}

// Keeps none of the contents.
void CacheSlab::reserve(Buffer& buffer, size_t bytes) {
  if (buffer.bytes >= bytes) return;
  Buffer larger = device_->allocate(bytes + bytes / 4);
  bytes_in_use_ += larger.bytes - buffer.bytes;
  std::swap(buffer, larger);
}

void CacheSlab::bind(GraphCall& call, size_t tokens, bool takes_past) {
  const size_t present_columns = contract_.in_place ? columns_ : columns_ + tokens;
  for (size_t i = 0; i < past_.size(); ++i) {
    const CacheTensor& tensor = contract_.cache[i];
    if (!contract_.in_place) reserve(present_[i], tensor.bytes(rows_, present_columns));
    const Buffer& present = contract_.in_place ? past_[i] : present_[i];
    if (takes_past)
      call.input(tensor.past, tensor_view(*device_, {past_[i].data(), tensor.type}, tensor.shape(rows_, columns_)));
    call.output(tensor.present,
                tensor_view(*device_, {present.data(), tensor.type}, tensor.shape(rows_, present_columns)));
  }
}

void CacheSlab::advance(size_t tokens) {
  if (contract_.in_place) return;
  past_.swap(present_);
  columns_ += tokens;
}

}  // namespace ortgen
