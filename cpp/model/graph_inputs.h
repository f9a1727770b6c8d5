// Fills the inputs that a graph's contract lists, each in the type and rank that the graph declares.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/graph_contract.h"

namespace ortgen {

class Spans;

struct NamedTensor {
  const std::string* name;  // Borrowed.
  HostTensor tensor;
};

// The new tokens of one row of a batch.
struct InputRow {
  std::span<const int32_t> tokens;
  size_t logit_rows = 0;           // Logits are wanted after this many of the last tokens.
  size_t position = 0;             // Of the first token.
  size_t first_column = 0;         // Where the row starts in the mask; before it are pads.
  std::span<const int32_t> types;  // Of the tokens, for a pair of texts. None means that all are 0.
  const Spans* spans = nullptr;    // The sequence's; may be null.
};

// Rows are padded on the right, to the longest or to these widths.
struct Padding {
  size_t width = 0;
  size_t mask_width = 0;
  int32_t token = 0;
  int64_t first_position = 0;  // The position id that position 0 has.
};

// The tokens, mask, positions and the like: every input but the cache and the conditioning.
std::vector<NamedTensor> fill_token_inputs(const GraphContract& contract, std::span<const InputRow> rows,
                                           Padding padding);

// Integer `values` as `input` takes them.
NamedTensor fill_integers(const TensorInfo& input, Shape shape, std::span<const int64_t> values);

// Float32 `values` as `input` takes them.
HostTensor fill_floats(const TensorInfo& input, const HostTensor& values);

}  // namespace ortgen
