#include "model/whisper_graph.h"

#include <algorithm>
#include <numeric>

#include "kernels/half.h"
#include "model/graph_call.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

template <class To, class From>
HostTensor filled(const TensorInfo& info, Shape shape, std::span<const From> values) {
  HostTensor tensor = HostTensor::zeros(info.type, std::move(shape));
  std::ranges::copy(values, reinterpret_cast<To*>(tensor.bytes.data()));
  return tensor;
}

HostTensor integers(const TensorInfo& info, Shape shape, std::span<const int32_t> values) {
  if (info.type == ElementType::kInt32) return filled<int32_t>(info, std::move(shape), values);
  if (info.type == ElementType::kInt64) return filled<int64_t>(info, std::move(shape), values);
  throw ModelError("the input '", info.name, "' is ", element_name(info.type), ", but must be int32 or int64");
}

HostTensor halves(const HostTensor& floats) {
  HostTensor tensor = HostTensor::zeros(ElementType::kFloat16, floats.shape);
  const std::span values(reinterpret_cast<const float*>(floats.bytes.data()), element_count(floats.shape));
  std::ranges::transform(values, reinterpret_cast<kernels::Half*>(tensor.bytes.data()), kernels::to_half);
  return tensor;
}

}  // namespace

Ort::Value borrow(const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const Shape shape = info.GetShape();
  return Ort::Value::CreateTensor(value.GetTensorMemoryInfo(), const_cast<void*>(value.GetTensorRawData()),
                                  value.GetTensorSizeInBytes(), shape.data(), shape.size(), info.GetElementType());
}

WhisperGraph::WhisperGraph(Session& session, const Config& config, const WhisperNames& names)
    : session_(session),
      config_(config),
      hidden_states_(names.hidden_states),
      present_(cache_outputs(config.names.present_key, config.names.present_value)),
      cross_(cache_outputs(names.cross_present_key, names.cross_present_value)) {
  for (const TensorInfo& info : session.inputs()) inputs_.push_back(classify(info, names));
}

WhisperOutputs WhisperGraph::run(const WhisperInputs& inputs, RunContext& context) const {
  GraphCall call(session_, context);
  std::vector<HostTensor> made;
  made.reserve(inputs_.size());
  for (const Input& input : inputs_) {
    const Ort::Value* ready = ready_value(input, inputs);
    call.input(input.info->name, ready ? borrow(*ready) : tensor_view(made.emplace_back(make_value(input, inputs))));
  }

  WhisperOutputs outputs;
  std::vector<Ort::Value*> targets;
  const auto ask = [&](const std::string& name, Ort::Value& target) {
    call.output(name);
    targets.push_back(&target);
  };
  const auto ask_all = [&](const std::vector<std::string>& names, CacheTensors& tensors) {
    while (tensors.size() < names.size()) tensors.emplace_back(nullptr);
    for (size_t i = 0; i < names.size(); ++i) ask(names[i], tensors[i]);
  };
  if (takes_features() && makes_hidden_states() && !inputs.encoding.hidden_states) {
    ask(hidden_states_, outputs.encoding.hidden_states);
  }
  // A merged graph's cached branch returns placeholders for the cross cache, so only the first is ever asked for.
  if (inputs.encoding.cross.empty()) ask_all(cross_, outputs.encoding.cross);
  if (decodes()) {
    ask(config_.names.logits, outputs.logits);
    ask_all(present_, outputs.present);
  }
  std::vector<Ort::Value> values = call.run();
  for (size_t i = 0; i < targets.size(); ++i) *targets[i] = std::move(values[i]);
  return outputs;
}

bool WhisperGraph::takes(Role role) const { return std::ranges::count(inputs_, role, &Input::role) > 0; }

WhisperGraph::Input WhisperGraph::classify(const TensorInfo& info, const WhisperNames& names) const {
  const std::string& name = info.name;
  if (name == names.features) return {&info, Role::kFeatures};
  if (name == config_.names.input_ids || name == "decoder_input_ids") return {&info, Role::kTokens};
  if (name == "encoder_hidden_states") return {&info, Role::kHiddenStates};
  if (name == "cache_position") return {&info, Role::kPositions};
  if (name == "use_cache_branch") return {&info, Role::kBranch};
  for (const Role role : {Role::kPast, Role::kCross}) {
    const auto cache = role == Role::kPast ? cache_names(config_.names.past_key, config_.names.past_value)
                                           : cache_names(names.cross_past_key, names.cross_past_value);
    const size_t index = std::ranges::find(cache, name) - cache.begin();
    if (index < cache.size()) return {&info, role, index};
  }
  throw ModelError("a graph of this Whisper model needs the input '", name, "' ", shape_text(info.shape),
                   ", which ortgen does not know how to fill: convert the checkpoint, or export it for the CPU");
}

std::vector<std::string> WhisperGraph::cache_names(const std::string& key, const std::string& value) const {
  std::vector<std::string> names;
  for (size_t layer = 0; layer < config_.layers; ++layer) {
    names.insert(names.end(), {layer_name(key, layer), layer_name(value, layer)});
  }
  return names;
}

std::vector<std::string> WhisperGraph::cache_outputs(const std::string& key, const std::string& value) const {
  std::vector<std::string> names = cache_names(key, value);
  const auto is_output = [&](const std::string& name) { return session_.find_output(name) != nullptr; };
  if (std::ranges::none_of(names, is_output)) return {};
  if (const auto missing = std::ranges::find_if_not(names, is_output); missing != names.end()) {
    throw ModelError("the config has ", config_.layers, " layers, but the graph has no output '", *missing, "'");
  }
  return names;
}

const Ort::Value* WhisperGraph::ready_value(const Input& input, const WhisperInputs& inputs) const {
  const Encoding& encoding = inputs.encoding;
  if (input.role == Role::kHiddenStates && encoding.hidden_states) return &encoding.hidden_states;
  if (input.role == Role::kCross && !encoding.cross.empty()) return &encoding.cross[input.index];
  if (input.role == Role::kPast && !inputs.past.empty()) return &inputs.past[input.index];
  return nullptr;
}

HostTensor WhisperGraph::make_value(const Input& input, const WhisperInputs& inputs) const {
  const TensorInfo& info = *input.info;
  const auto rows = static_cast<int64_t>(inputs.rows), count = static_cast<int64_t>(inputs.tokens.size()) / rows;
  switch (input.role) {
    case Role::kFeatures:
      return info.type == ElementType::kFloat16 ? halves(inputs.features) : inputs.features;
    case Role::kTokens:
      return integers(info, {rows, count}, inputs.tokens);
    case Role::kPositions: {
      std::vector<int32_t> positions(count);
      std::iota(positions.begin(), positions.end(), static_cast<int32_t>(inputs.past_length));
      return integers(info, {count}, positions);
    }
    case Role::kBranch:
      return {ElementType::kBool, {1}, {std::byte{inputs.past_length > 0}}};
    default:
      return HostTensor::zeros(
          info.type, {rows, static_cast<int64_t>(config_.kv_heads), 0, static_cast<int64_t>(config_.head_size)});
  }
}

}  // namespace ortgen
