#include "decoders/paged/recordings.h"

#include <algorithm>
#include <bit>

#include "model/graph_call.h"

namespace ortgen {
namespace {

constexpr size_t kMostRows = 128;
constexpr size_t kFewestBlocks = 4;
// Each has recordings of its own, which ONNX Runtime never frees.
constexpr int kLogitsBuffers = 2;

}  // namespace

std::optional<PassShape> Recordings::bucket(PassShape exact) {
  if (exact.rows > kMostRows) return std::nullopt;
  return PassShape{std::bit_ceil(exact.rows), std::bit_ceil(std::max(exact.blocks, kFewestBlocks))};
}

Buffer* Recordings::unused_logits(size_t rows) {
  for (int count = 0; count < kLogitsBuffers; ++count) {
    Buffer& buffer = logits_[{rows, count}];
    if (!buffer.memory) buffer = session_.device()->allocate(rows * vocab_size_ * sizeof(float));
    if (buffer.memory.use_count() == 1) return &buffer;
  }
  return nullptr;
}

Recordings::Recording Recordings::bind(const DevicePass& pass, const Buffer& logits) {
  Device& device = *session_.device();
  const auto rows = static_cast<int64_t>(pass.graph_rows);
  Recording recording = {.id = ++last_id_, .bounds = pass.bounds, .binding = Ort::IoBinding(session_.ort())};
  Ort::IoBinding& binding = recording.binding;
  for (const auto& [name, tensor] : pass.inputs) {
    const Buffer& buffer = recording.inputs.emplace_back(FixedInput{device.allocate(tensor.bytes.size())}).buffer;
    binding.BindInput(name->c_str(), tensor_view(device, {buffer.data(), tensor.type}, tensor.shape));
  }
  binding.BindInput(kBoundsInput.c_str(), tensor_view(recording.bounds));
  for (const DeviceCache::Tensor& tensor : cache_.tensors()) {
    binding.BindInput(tensor.input.c_str(), cache_.view(tensor));
    binding.BindOutput(tensor.output.c_str(), cache_.view(tensor));
  }
  const auto bind_floats = [&](const std::string& name, const Buffer& buffer, const Shape& shape) {
    binding.BindOutput(name.c_str(), tensor_view(device, {buffer.data(), ElementType::kFloat32}, shape));
  };
  recording.shortlists =
      HostTensor::zeros(ElementType::kFloat32, {rows, session_.find_output(kShortlistOutput)->shape.at(1)});
  recording.shortlists_on_device = device.allocate(recording.shortlists.bytes.size());
  bind_floats(kShortlistOutput, recording.shortlists_on_device, recording.shortlists.shape);
  bind_floats(kLogitsOutput, logits, {rows, static_cast<int64_t>(vocab_size_)});
  return recording;
}

std::optional<Logits> Recordings::run(const DevicePass& pass, PassShape shape, RunContext& context) {
  const Buffer* logits = unused_logits(shape.rows);
  if (!logits) return std::nullopt;
  const std::pair key(shape, logits);
  if (!recordings_.contains(key)) recordings_.emplace(key, bind(pass, *logits));
  Recording& recording = recordings_.at(key);

  Device& device = *session_.device();
  try {
    for (size_t i = 0; i < pass.inputs.size(); ++i) {
      const HostTensor& tensor = pass.inputs[i].tensor;
      FixedInput& input = recording.inputs[i];
      if (input.contents == tensor.bytes) continue;
      device.upload(tensor.bytes.data(), {input.buffer.data(), tensor.type}, element_count(tensor.shape));
      input.contents = tensor.bytes;
    }
    replay(session_, context, recording.binding, recording.id);
  } catch (...) {
    recordings_.erase(key);  // It may be half made.
    throw;
  }
  device.download({recording.shortlists_on_device.data(), ElementType::kFloat32}, recording.shortlists.bytes.data(),
                  pass.temperatures.size() * recording.shortlists.shape[1]);
  return pass.results(recording.shortlists, *logits, vocab_size_);
}

}  // namespace ortgen
