// The steps that a routine is built from. Each checks its sizes when it is added, and throws ModelError.
#pragma once

#include <optional>
#include <vector>

#include "ops/routine.h"

namespace ortgen {

// activation(input x main) * (input x multiplier) + residual
struct LinearStep {
  Value input;
  const kernels::Projection* main;
  kernels::Activation activation = kernels::Activation::kNone;
  const kernels::Projection* multiplier = nullptr;
  std::optional<Value> residual;
};
Value add_linear(Routine& routine, const LinearStep& step);

// Looks the plan's tokens up in the matrix that also computes the logits.
Value add_embedding(Routine& routine, const kernels::Projection& table);

// Each run of weight.size() columns is normalised on its own: the whole row, or one head.
struct NormStep {
  Value input;
  std::vector<float> weight;
  std::vector<float> bias;  // Empty for none.
  float epsilon;
  bool centre;
};
Value add_norm(Routine& routine, NormStep step);

Value add_activation(Routine& routine, Value input, kernels::Activation activation);

enum class Arithmetic { kAdd, kMultiply };
Value add_arithmetic(Routine& routine, Arithmetic operation, Value left, Value right);
Value add_arithmetic(Routine& routine, Arithmetic operation, Value left, std::vector<float> row);

Value add_columns(Routine& routine, Value input, size_t first, size_t width);

// Keeps the rows that need logits.
Value add_selection(Routine& routine, Value input);

}  // namespace ortgen
