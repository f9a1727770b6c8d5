// The one copy of a tuned model's matrices.
#pragma once

#include <deque>
#include <span>

#include "kernels/kernels.h"
#include "ops/mapped_memory.h"

namespace ortgen {

// The constant inputs and attributes of a MatMulNBits node; see kernels::QuantisedWeights for the shapes.
struct QuantisedSource {
  size_t inputs, outputs;
  int bits;
  size_t group_size;
  std::span<const uint8_t> values;
  std::span<const float> scales;
  std::span<const uint8_t> zero_points;  // Empty if symmetric.
};

// Matrices are laid out in the order they are added, which should be the order of use. What add returns lives as long
// as the store. An empty bias means none. Sizes that disagree throw ModelError.
class WeightStore {
 public:
  const kernels::Projection& add(const QuantisedSource& source, std::span<const float> bias);
  // `weights` is [inputs, outputs], or [outputs, inputs] if transposed.
  const kernels::Projection& add(std::span<const float> weights, size_t inputs, size_t outputs, bool transposed,
                                 std::span<const float> bias);

 private:
  kernels::Projection& place(kernels::Matrix matrix, std::span<const float> bias);
  std::byte* allocate(size_t bytes);

  std::deque<MappedMemory> chunks_;
  size_t used_ = 0;  // Of the last chunk.
  std::deque<kernels::Projection> projections_;
};

}  // namespace ortgen
