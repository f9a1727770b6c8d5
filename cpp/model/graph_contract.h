// What each input and output of a graph is for, worked out from what it declares. It serves every kind of graph.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/spec.h"
#include "runtime/tensor.h"

namespace ortgen {

class Embedder;
class Session;

inline constexpr char kTokenLogprobs[] = "token_logprobs";

// Each optional tensor is absent if the graph lacks it.
struct GraphContract {
  // Throws ModelError if the graph makes only part of a layered tensor.
  GraphContract(const Session& session, const ModelSpec& spec);

  std::optional<TensorInfo> input_ids;
  std::optional<TensorInfo> inputs_embeds;
  const Embedder* embedder = nullptr;  // What fills that. A decoder's contract sets it.
  std::optional<TensorInfo> attention_mask;
  std::optional<TensorInfo> position_ids;
  std::optional<TensorInfo> token_type_ids;
  std::optional<TensorInfo> cache_position;
  std::optional<TensorInfo> use_cache_branch;
  std::optional<TensorInfo> logits_to_keep;  // How many of the last positions get logits.
  std::optional<TensorInfo> logit_rows;      // Which of the flattened positions get logits.
  std::optional<TensorInfo> ahead;           // For each token, how many later ones it attends to,
  std::optional<TensorInfo> sees_ahead;      // and whether any does. Such a run has one row.
  std::optional<TensorInfo> features;        // A conditioning's own,
  std::vector<TensorInfo> derived_inputs;    // and what other graphs made of them.
  std::vector<TensorInfo> unknown_inputs;    // Only the caller can give these.
  std::optional<TensorInfo> source_mask;     // Marks the positions of a conditioning that is a text.

  std::optional<TensorInfo> logits;
  std::vector<TensorLink> derived_outputs;
  std::vector<std::string> other_outputs;  // All but those and the cache.
};

// PyTorch names an argument that it was given no name for after its first use, which here is `[:, -logits_to_keep:]`.
bool is_unnamed_logits_to_keep(const TensorInfo& input);

// Whether a decoder feeds an input of this name itself.
bool is_managed_input(const std::string& name, const ModelSpec& spec);

}  // namespace ortgen
