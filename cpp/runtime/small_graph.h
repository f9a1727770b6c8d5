// Sessions for graphs of a few nodes, built in memory.
#pragma once

#include <string>
#include <vector>

#include "runtime/ort.h"
#include "runtime/session_settings.h"
#include "runtime/tensor.h"

namespace ortgen {

struct SmallGraph {
  struct Node {
    std::string op;
    std::vector<std::string> inputs;
    std::string output;
    ElementType cast_to = ElementType::kUndefined;  // For Cast.
  };
  std::vector<TensorInfo> inputs;
  std::vector<Node> nodes;
  TensorInfo output;
  bool provider_only = true;  // Fail rather than put a node on the CPU.
};

Ort::Session open_small_graph(const SmallGraph& graph, const Provider& provider);

}  // namespace ortgen
