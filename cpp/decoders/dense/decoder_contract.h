// What a decoder graph's contract has beyond any graph's: its cache, and which batches it can take.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "model/graph_contract.h"

namespace ortgen {

class Model;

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

// One state of a recurrent layer, and its successor: [batch, ...], of fixed sizes.
struct StateTensor {
  std::string past;
  std::string present;
  ElementType type;
  Shape row;  // Without the batch.

  size_t row_bytes() const { return element_count(row) * element_size(type); }
};

// It has input_ids, or inputs_embeds and an embedder. It has logits too, unless the graph only scores.
struct DecoderContract : GraphContract {
  // Throws ModelError where the spec and the graph disagree.
  explicit DecoderContract(const Model& model);

  std::vector<CacheTensor> cache;  // By layer, keys before values. Empty if there is none.
  std::vector<StateTensor> states;
  size_t vocab_size;
  size_t rotary_switch_length;  // As in GraphTraits.

  bool in_place;            // Past and present are one buffer, in which each row starts at column 0.
  bool batches;             // Takes more than one row, if they have one conditioning.
  bool batches_ragged;      // Even rows of different lengths.
  bool last_logits_only;    // Gives logits for the last position alone.
  bool continues_by_one;    // Takes one token at a time once something is cached.
  bool one_token_only;      // Even when nothing is.
  bool needs_whole_prompt;  // Prefill must not be split into chunks.
};

}  // namespace ortgen
