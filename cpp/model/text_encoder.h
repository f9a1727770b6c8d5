// A model with only an encoder, such as BERT: rows of tokens in, and a vector for each token or for each row out.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/float_output.h"
#include "model/graph_contract.h"

namespace ortgen {

class Model;

// What a caller must know to form batches and to read the output.
struct EncoderShape {
  std::string output;
  bool per_token = false;  // The output is [rows, tokens, width], not [rows, width].
  size_t width = 0;
  size_t fixed_rows = 0;    // 0 if any number will do.
  size_t fixed_length = 0;  // Likewise.
  bool has_mask = false;    // Without one, padding would change the result.
};

// Safe to share between threads.
class TextEncoder {
 public:
  using Rows = std::span<const std::vector<int32_t>>;

  // `first_position` is the position id of a row's first token. Throws ModelError if the graph is no encoder.
  TextEncoder(std::shared_ptr<const Model> model, int32_t first_position);

  const Model& model() const { return *model_; }
  const EncoderShape& shape() const { return shape_; }
  // One run, with the rows padded on the right. A graph with fixed sizes may return more rows than it was given.
  // `types` has each row's token types, or nothing for a row whose types are all 0. It may be empty too.
  FloatOutput forward(Rows rows, Rows types) const;

 private:
  FloatOutput run(Rows rows, Rows types) const;

  std::shared_ptr<const Model> model_;
  GraphContract contract_;
  int32_t first_position_;
  EncoderShape shape_;
};

}  // namespace ortgen
