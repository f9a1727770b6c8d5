#include "ops/weight_store.h"

#include <algorithm>

#include "ops/expect.h"

namespace ortgen {

using kernels::ceil_div;

const kernels::Projection& WeightStore::add(const QuantisedSource& source, std::span<const float> bias) {
  expect_width("a matrix's inputs", source.inputs);
  expect_width("a matrix's outputs", source.outputs);
  expect_width("block_size", source.group_size);
  if ((source.bits != 4 && source.bits != 8) || source.group_size % kernels::kBlock)
    throw ModelError("there is no kernel for ", source.bits, " bits in blocks of ", source.group_size);
  const size_t groups = ceil_div(source.inputs, source.group_size);
  expect_size("bytes of weights", source.values.size(), source.outputs * groups * source.group_size * source.bits / 8);
  expect_size("scales", source.scales.size(), source.outputs * groups);
  const bool asymmetric = !source.zero_points.empty();
  if (asymmetric)
    expect_size("bytes of zero points", source.zero_points.size(), source.outputs * ceil_div(groups * source.bits, 8));

  kernels::Projection& projection = place({source.outputs, source.inputs, source.bits, asymmetric}, bias);
  kernels::pack({source.values.data(), source.scales.data(), source.zero_points.data(), source.group_size},
                projection.matrix);
  return projection;
}

const kernels::Projection& WeightStore::add(std::span<const float> weights, size_t inputs, size_t outputs,
                                            bool transposed, std::span<const float> bias) {
  expect_width("a matrix's inputs", inputs);
  expect_width("a matrix's outputs", outputs);
  expect_size("weights", weights.size(), inputs * outputs);
  kernels::Projection& projection = place({outputs, inputs}, bias);
  kernels::pack(weights.data(), transposed ? 1 : outputs, transposed ? inputs : 1, projection.matrix);
  return projection;
}

kernels::Projection& WeightStore::place(kernels::Matrix matrix, std::span<const float> bias) {
  float* padded_bias = nullptr;
  if (!bias.empty()) {
    expect_size("biases", bias.size(), matrix.outputs);
    padded_bias = reinterpret_cast<float*>(allocate(matrix.panels() * kernels::kPanel * sizeof(float)));
    std::ranges::copy(bias, padded_bias);
  }
  matrix.data = allocate(matrix.bytes());
  return projections_.emplace_back(kernels::Projection{matrix, padded_bias});
}

std::byte* WeightStore::allocate(size_t bytes) {
  constexpr size_t kChunkBytes = size_t{128} << 20;
  bytes = kernels::round_up(bytes, 64);
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    chunks_.emplace_back().grow_to(std::max(bytes, kChunkBytes));
    used_ = 0;
  }
  used_ += bytes;
  return chunks_.back().data() + used_ - bytes;
}

}  // namespace ortgen
