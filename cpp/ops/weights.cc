#include "ops/weights.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ops/expect.h"

namespace ortgen {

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

std::span<const float> WeightLoader::floats(const nlohmann::json& reference) {
  if (reference.is_null()) return {};
  const auto [entry, is_new] = floats_.try_emplace(reference.get<size_t>());
  if (is_new) {
    const SourceTensor source = read_(entry->first);
    auto* stored = reinterpret_cast<float*>(store_.allocate(source.bytes.size()));
    entry->second = {stored, std::ranges::copy(source.as<float>(), stored).out};
  }
  return entry->second;
}

kernels::Matrix WeightLoader::matrix(const nlohmann::json& fields) {
  const auto [entry, is_new] = matrices_.try_emplace(fields.dump());
  kernels::Matrix& packed = entry->second;
  if (is_new) {
    packed = {fields.at("outputs"), fields.at("inputs"), fields.at("bits"), !fields.at("zero_points").is_null(),
              fields.at("bfloat")};
    expect_width("a matrix's inputs", packed.inputs);
    expect_width("a matrix's outputs", packed.outputs);
    packed.quantised() ? pack_quantised(fields, packed) : pack_float(fields, packed);
  }
  return packed;
}

kernels::Projection WeightLoader::projection(const nlohmann::json& fields) {
  const std::span<const float> bias = floats(fields.at("bias"));  // The store's padding makes it whole panels.
  const kernels::Matrix packed = matrix(fields.at("matrix"));
  if (bias.data()) expect_size("biases", bias.size(), packed.outputs);
  return {packed, bias.data()};
}

template <class Weights>
void WeightLoader::pack(const Weights& weights, kernels::Matrix& matrix) {
  constexpr size_t kPanelsPerTask = 4;
  matrix.data = store_.allocate(matrix.bytes());
  ThreadLease(*threads_).for_each(kernels::ceil_div(matrix.panels(), kPanelsPerTask), [&](size_t task) {
    kernels::pack(weights, matrix, {task * kPanelsPerTask, std::min(matrix.panels(), (task + 1) * kPanelsPerTask)});
  });
}

void WeightLoader::pack_float(const nlohmann::json& fields, kernels::Matrix& matrix) {
  if (matrix.bits != 16 && matrix.bits != 32) throw ModelError("there is no kernel for ", matrix.bits, "-bit floats");
  const SourceTensor values = read_(fields.at("values"));
  expect_size("bytes of weights", values.bytes.size(), matrix.inputs * matrix.outputs * matrix.bits / 8);
  const bool transposed = fields.at("transposed");
  pack(kernels::FloatWeights{values.bytes.data(), transposed ? 1 : matrix.outputs, transposed ? matrix.inputs : 1},
       matrix);
}

void WeightLoader::pack_quantised(const nlohmann::json& fields, kernels::Matrix& matrix) {
  const size_t group_size = fields.at("group_size"), bits = matrix.bits;
  expect_width("block_size", group_size);
  if ((bits != 4 && bits != 8) || group_size % kernels::kBlock)
    throw ModelError("there is no kernel for ", bits, " bits in quantisation blocks of ", group_size);
  const SourceTensor values = read_(fields.at("values")), scales = read_(fields.at("scales"));
  const SourceTensor zero_points = matrix.asymmetric ? read_(fields.at("zero_points")) : SourceTensor();

  const size_t groups = kernels::ceil_div(matrix.inputs, group_size);
  expect_size("bytes of weights", values.bytes.size(), matrix.outputs * groups * group_size * bits / 8);
  expect_size("scales", scales.as<float>().size(), matrix.outputs * groups);
  if (matrix.asymmetric)
    expect_size("bytes of zero points", zero_points.bytes.size(), matrix.outputs * kernels::ceil_div(groups * bits, 8));
  matrix.factor = kernels::scale_factor(scales.as<float>().data(), matrix.outputs * groups);
  pack(kernels::QuantisedWeights{values.as<uint8_t>().data(), scales.as<float>().data(),
                                 zero_points.as<uint8_t>().data(), group_size},
       matrix);
}

}  // namespace ortgen
