// Carries a conditioning through a model's graphs: its features into the encoder, and what each graph derives from
// them into the graphs that follow.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "model/conditioning.h"
#include "model/graph_call.h"
#include "model/graph_contract.h"

namespace ortgen {

// Throws ModelError unless each graph can be fed from the conditioning and from the graphs before it.
void check_conditioned_graphs(const Model& model);

// Adds to one call the tensors that its graph takes of a conditioning, and asks for those that nothing has derived yet.
class ConditionedCall {
 public:
  // Runs the model's encoder first, unless this conditioning has been through it. It must outlive the call's run.
  ConditionedCall(GraphCall& call, const GraphContract& contract, const Conditioning& conditioning,
                  RunContext& context);

  // Takes the derived tensors out of what the call's run returned, and leaves them with the conditioning.
  void keep_derived(std::vector<Ort::Value>& outputs) const;

  // For a paged decoder, whose prefill graph takes no tokens: runs the other graphs, and leaves nothing with the
  // conditioning.
  static Conditioning::Tensors derive_all(const Conditioning& conditioning, RunContext& context);

 private:
  ConditionedCall(GraphCall& call, const GraphContract& contract, const Conditioning& conditioning,
                  std::shared_ptr<const Conditioning::Tensors> derived);
  // `given`, and what the graph of this name makes of them, if the model has it.
  static Conditioning::Tensors derive(const char* graph, const Conditioning& conditioning, Conditioning::Tensors given,
                                      RunContext& context);
  Conditioning::Tensors take_derived(std::vector<Ort::Value>& outputs) const;

  const Conditioning& conditioning_;
  std::shared_ptr<const Conditioning::Tensors> derived_;
  std::vector<HostTensor> filled_;
  std::vector<std::pair<std::string, size_t>> wanted_;  // An input's name, and the index of the output that makes it.
};

}  // namespace ortgen
