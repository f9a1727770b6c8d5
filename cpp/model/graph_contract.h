// How a decoder's graph must be fed, worked out from what it declares.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace ortgen {

class Session;
struct Config;
struct GraphTraits;

// One past input and its present output: [batch, heads, length, head_size], or [2, batch, ...] for keys and values.
struct CacheTensor {
  std::string past;
  std::string present;
  ElementType type;
  size_t planes;  // 2 if it holds both keys and values.
  size_t heads;
  size_t head_size;

  Shape shape(size_t rows, size_t columns) const;
  size_t bytes(size_t rows, size_t columns) const { return element_count(shape(rows, columns)) * element_size(type); }
};

struct GraphContract {
  // Throws ModelError where the config and the graph disagree.
  GraphContract(const Session& session, const Config& config, const GraphTraits& traits);

  TensorInfo input_ids;
  std::optional<TensorInfo> attention_mask;
  std::optional<TensorInfo> position_ids;
  std::optional<TensorInfo> cache_position;
  std::optional<TensorInfo> use_cache_branch;
  std::optional<TensorInfo> logits_to_keep;  // How many of the last positions get logits.
  std::optional<TensorInfo> logit_rows;      // Which of the flattened positions get logits.
  std::optional<TensorInfo> logits;          // Absent in a graph that only scores.
  std::vector<CacheTensor> cache;            // By layer, keys before values. Empty if there is none.
  std::vector<std::string> other_outputs;
  size_t vocab_size;
  size_t rotary_switch_length;  // As in GraphTraits.

  bool in_place;            // Past and present are one buffer, in which each row starts at column 0.
  bool batches;             // Takes more than one row.
  bool batches_ragged;      // Even rows of different lengths.
  bool last_logits_only;    // Gives logits for the last position alone.
  bool continues_by_one;    // Takes one token at a time once something is cached.
  bool one_token_only;      // Even when nothing is.
  bool needs_whole_prompt;  // Prefill must not be split into chunks.
};

inline constexpr char kTokenLogprobs[] = "token_logprobs";

// Whether a decoder feeds an input of this name itself.
bool is_managed_input(const std::string& name, const Config& config);

}  // namespace ortgen
