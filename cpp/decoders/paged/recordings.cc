#include "decoders/paged/recordings.h"

#include "model/graph_call.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {

void Recordings::forget() {
  session_.device()->execute([&] { recordings_.clear(); });
}

std::optional<Logits> Recordings::run(const DevicePass& pass, PassShape shape, RunContext& context) {
  constexpr size_t kMostAttempts = 3;  // Each takes as long as several steps.
  const bool is_new = !recordings_.contains(shape);
  if (is_new && failures_[shape] == kMostAttempts) return std::nullopt;
  Device& device = *session_.device();
  FixedLogits& fixed = logits_[shape.rows];
  if (!fixed.buffer.memory) fixed.buffer = device.allocate(shape.rows * vocab_size_ * sizeof(float));
  fixed.latest.leave_buffer(vocab_size_);
  try {
    const auto step = [&] { replay_into(fixed.buffer, pass, shape, context); };
    is_new ? device.execute_alone(step) : device.execute(step);
  } catch (const Ort::Exception& error) {
    if (!is_new || !has_recorded_) throw;
    ++failures_[shape];
    log(LogOption::kWarning, concat("a step runs without capture, which failed: ", error.what()));
    return std::nullopt;
  }
  has_recorded_ = true;
  if (is_new) failures_.erase(shape);
  Logits logits = pass.results(recordings_.at(shape).shortlists, fixed.buffer, vocab_size_);
  fixed.latest = logits.values;
  return logits;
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

void Recordings::replay_into(const Buffer& logits, const DevicePass& pass, PassShape shape, RunContext& context) {
  if (!recordings_.contains(shape)) recordings_.emplace(shape, bind(pass, logits));
  Recording& recording = recordings_.at(shape);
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
    recordings_.erase(shape);  // It may be half made.
    throw;
  }
  device.download({recording.shortlists_on_device.data(), ElementType::kFloat32}, recording.shortlists.bytes.data(),
                  pass.temperatures.size() * recording.shortlists.shape[1]);
}

}  // namespace ortgen
