// For a decoder that takes embeddings: looks tokens up in the model's embedding graph, and lays the spans over them.
#pragma once

#include <span>
#include <vector>

#include "model/float_output.h"

namespace ortgen {

// Safe to share between threads.
class Embedder {
 public:
  // Throws ModelError unless `session`, one of `model`'s, turns tokens into embeddings.
  Embedder(const Model& model, Session& session);

  size_t width() const { return width_; }
  // [the tokens of all rows, width]
  std::vector<float> embed(std::span<const InputRow> rows) const;

 private:
  FloatOutput look_up(std::span<const int64_t> tokens) const;

  const Model& model_;
  Session& session_;
  size_t width_ = 0;
};

}  // namespace ortgen
