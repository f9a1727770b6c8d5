#include "model/conditioned_call.h"

#include <set>

#include "model/graph_inputs.h"
#include "model/model.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

// A view of a tensor that is on the host or on a device.
Ort::Value borrow(const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const Shape shape = info.GetShape();
  return Ort::Value::CreateTensor(value.GetTensorMemoryInfo(), const_cast<void*>(value.GetTensorRawData()),
                                  value.GetTensorSizeInBytes(), shape.data(), shape.size(), info.GetElementType());
}

}  // namespace

void check_conditioned_graphs(const Model& model) {
  const ModelSpec& spec = model.spec();
  const auto expect = [](const auto& holds, const auto&... lack) {
    if (!holds) throw ModelError("this model's graphs do not fit its config: ", lack...);
  };
  const bool paged = model.main_graph().is_tuned_whole();
  std::set<std::string> made;
  bool is_first = true;
  for (const std::string name : {kEncoderGraph, kPrefillGraph, kDecoderGraph}) {
    const Graph* graph = model.find_graph(name);
    if (!graph) continue;
    const GraphContract contract(graph->session(), spec);
    for (const TensorInfo& input : contract.unknown_inputs) {
      throw ModelError("the ", name, " graph needs the input '", input.name, "' ", shape_text(input.shape),
                       ", which ortgen does not know how to fill: convert the checkpoint, or export it for the CPU");
    }
    if (std::exchange(is_first, false)) {
      const bool is_text = spec.conditioning->source_limit > 0;
      expect(is_text ? contract.input_ids : contract.features, "no graph takes the ", spec.conditioning->kind,
             is_text ? "" : " features");
    }
    if (name != kEncoderGraph && !paged) {
      const bool caches = spec.layers > 0 && graph->session().find_output(layer_name(spec.names.present_key, 0));
      expect(contract.input_ids && contract.logits && caches, "the ", name,
             " graph lacks token ids, logits or a cache");
    }
    // A merged graph's first branch makes what its second takes.
    const std::set<std::string> earlier = made;
    for (const TensorLink& link : contract.derived_outputs) made.insert(link.input);
    for (const TensorInfo& input : contract.derived_inputs) {
      expect((contract.use_cache_branch ? made : earlier).contains(input.name), "no graph makes '", input.name, "'");
    }
  }
  if (!paged) return;
  for (const CrossLayer& layer : model.main_graph().program()->cache().cross_layers) {
    for (const std::string& name : {layer.keys, layer.values})
      expect(made.contains(name), "no graph makes '", name, "'");
  }
}

ConditionedCall::ConditionedCall(GraphCall& call, const GraphContract& contract, const Conditioning& conditioning,
                                 RunContext& context)
    : ConditionedCall(call, contract, conditioning,
                      conditioning.derived([&] { return derive(kEncoderGraph, conditioning, {}, context); })) {}

ConditionedCall::ConditionedCall(GraphCall& call, const GraphContract& contract, const Conditioning& conditioning,
                                 std::shared_ptr<const Conditioning::Tensors> derived)
    : conditioning_(conditioning), derived_(std::move(derived)) {
  const auto give = [&](const TensorInfo& input, HostTensor tensor) {
    call.input(input.name, tensor_view(filled_.emplace_back(std::move(tensor))));
  };
  if (contract.features) give(*contract.features, fill_floats(*contract.features, conditioning.features()));
  if (contract.source_mask) {
    const std::vector<int64_t> ones(conditioning.source().size(), 1);
    give(*contract.source_mask, fill_integers(*contract.source_mask, {1, std::ssize(ones)}, ones).tensor);
  }

  const ModelSpec& spec = conditioning.model().spec();
  for (const TensorInfo& input : contract.derived_inputs) {
    if (const auto found = derived_->find(input.name); found != derived_->end()) {
      call.input(input.name, borrow(*found->second));
    } else {  // The branch of a merged graph that makes a cache is given an empty one.
      give(input, HostTensor::zeros(input.type, shape_of(1, spec.kv_heads, 0, spec.head_size)));
    }
  }
  // Only the first answer counts: a merged graph's other branch returns placeholders.
  for (const TensorLink& link : contract.derived_outputs) {
    if (!derived_->contains(link.input)) wanted_.emplace_back(link.input, call.output(link.output));
  }
}

Conditioning::Tensors ConditionedCall::derive(const char* graph, const Conditioning& conditioning,
                                              Conditioning::Tensors given, RunContext& context) {
  const Graph* found = conditioning.model().find_graph(graph);
  if (!found) return given;
  const GraphContract contract(found->session(), conditioning.model().spec());
  GraphCall call(found->session(), context);
  const ConditionedCall conditioned(call, contract, conditioning, std::make_shared<Conditioning::Tensors>(given));
  std::vector<NamedTensor> source;
  if (const InputRow row{conditioning.source()}; !row.tokens.empty() && graph == std::string_view(kEncoderGraph))
    source = fill_token_inputs(contract, {&row, 1}, {});
  for (const NamedTensor& input : source) call.input(*input.name, tensor_view(input.tensor));
  std::vector<Ort::Value> outputs = call.run();
  given.merge(conditioned.take_derived(outputs));
  return given;
}

Conditioning::Tensors ConditionedCall::derive_all(const Conditioning& conditioning, RunContext& context) {
  return derive(kPrefillGraph, conditioning, derive(kEncoderGraph, conditioning, {}, context), context);
}

Conditioning::Tensors ConditionedCall::take_derived(std::vector<Ort::Value>& outputs) const {
  Conditioning::Tensors tensors;
  for (const auto& [name, index] : wanted_) tensors[name] = std::make_shared<Ort::Value>(std::move(outputs[index]));
  return tensors;
}

void ConditionedCall::keep_derived(std::vector<Ort::Value>& outputs) const {
  if (!wanted_.empty()) conditioning_.add_derived(take_derived(outputs));
}

}  // namespace ortgen
