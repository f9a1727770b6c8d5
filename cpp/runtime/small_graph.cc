#include "runtime/small_graph.h"

#include "runtime/providers.h"

namespace ortgen {
namespace {

constexpr int kOpset = 17;

Ort::ValueInfo value_info(const TensorInfo& info) {
  const Ort::TensorTypeAndShapeInfo tensor(static_cast<ONNXTensorElementDataType>(info.type), info.shape);
  return Ort::ValueInfo(info.name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
}

Ort::Node make_node(const SmallGraph::Node& node) {
  std::vector<Ort::OpAttr> attributes;
  const auto to = static_cast<int64_t>(node.cast_to);
  if (node.cast_to != ElementType::kUndefined) attributes.emplace_back("to", &to, 1, ORT_OP_ATTR_INT);
  return Ort::Node(node.op, "", node.output, node.inputs, {node.output}, attributes);
}

}  // namespace

Ort::Session open_small_graph(const SmallGraph& description, const Provider& provider) {
  std::vector<Ort::ValueInfo> inputs, outputs;
  for (const TensorInfo& input : description.inputs) inputs.push_back(value_info(input));
  outputs.push_back(value_info(description.output));
  Ort::Graph graph;
  graph.SetInputs(inputs);
  graph.SetOutputs(outputs);
  for (const SmallGraph::Node& entry : description.nodes) {
    Ort::Node node = make_node(entry);
    graph.AddNode(node);
  }
  Ort::Model model(std::vector<Ort::Model::DomainOpsetPair>{{"", kOpset}});
  model.AddGraph(graph);

  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).DisableMemPattern().SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  if (description.provider_only) options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  append_provider(options, provider);
  return Ort::Session(ort_env(), model, options);
}

}  // namespace ortgen
