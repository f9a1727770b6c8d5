#include "decoders/paged/device_cache.h"

#include <algorithm>
#include <cstring>

#include "runtime/errors.h"

namespace ortgen {
namespace {

size_t first_slot(int32_t block) { return stored_block(block) * kDeviceBlockTokens; }

}  // namespace

DeviceCache::DeviceCache(const Session& session) : device_(session.device()) {
  while (const TensorInfo* info = session.find_input(concat("ortgen.cache.", tensors_.size()))) {
    tensors_.push_back({info->name, info->name + ".written", info->type, static_cast<size_t>(info->shape.at(2)),
                        static_cast<size_t>(info->shape.at(3))});
  }
}

Ort::Value DeviceCache::view(const Tensor& tensor) const {
  return tensor_view(*device_, tensor.pointer(),
                     shape_of(stored_blocks_, kDeviceBlockTokens, tensor.heads, tensor.head_size));
}

size_t DeviceCache::bytes_per_token() const {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors_) bytes += tensor.width() * element_size(tensor.type);
  return bytes;
}

void DeviceCache::grow(size_t blocks) {
  const size_t new_slots = (blocks + 1) * kDeviceBlockTokens;
  std::vector<Tensor> grown = tensors_;
  for (Tensor& tensor : grown) {
    tensor.buffer = device_->allocate_lasting(new_slots * tensor.width() * element_size(tensor.type));
  }
  const RowRange all = {0, 0, slots()};
  for (size_t i = 0; i < grown.size(); ++i) {
    // A kernel may multiply a masked value by 0, so none may be NaN.
    device_->zero(grown[i].pointer(), new_slots * grown[i].width());
    device_->copy_rows({tensors_[i].pointer(), slots(), grown[i].pointer(), new_slots, grown[i].width()}, {&all, 1});
  }
  tensors_ = std::move(grown);
  stored_blocks_ = blocks + 1;
}

void DeviceCache::copy(std::span<const BlockCopy> copies) {
  std::vector<RowRange> ranges;
  for (const BlockCopy& copy : copies) ranges.push_back({first_slot(copy.from), first_slot(copy.to), copy.tokens});
  device_->execute([&] {
    for (const Tensor& tensor : tensors_) {
      device_->copy_rows({tensor.pointer(), slots(), tensor.pointer(), slots(), tensor.width()}, ranges);
    }
  });
}

HostTensor DeviceCache::read(size_t layer, CachePart part, BlockTable blocks, size_t length) {
  const size_t layers = tensors_.size() / 2;
  if (layer >= layers) throw ArgumentError("there is no layer ", layer, " among ", layers);
  const Tensor& tensor = tensors_[2 * layer + (part == CachePart::kValues)];
  HostTensor by_head = HostTensor::zeros(tensor.type, shape_of(tensor.heads, length, tensor.head_size));

  std::vector<RowRange> ranges;
  for (size_t start = 0; start < length; start += kDeviceBlockTokens) {
    ranges.push_back({first_slot(blocks[ranges.size()]), start, std::min(kDeviceBlockTokens, length - start)});
  }
  std::vector<std::byte> by_token(by_head.bytes.size());
  const Buffer gathered = device_->allocate(by_token.size());
  device_->copy_rows({tensor.pointer(), slots(), {gathered.data(), tensor.type}, length, tensor.width()}, ranges);
  device_->download({gathered.data(), tensor.type}, by_token.data(), length * tensor.width());

  const size_t bytes = tensor.head_size * element_size(tensor.type);
  for (size_t i = 0; i < length * tensor.heads; ++i) {
    std::memcpy(&by_head.bytes[(i % tensor.heads * length + i / tensor.heads) * bytes], &by_token[i * bytes], bytes);
  }
  return by_head;
}

}  // namespace ortgen
