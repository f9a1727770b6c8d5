#include "kernels/logits.h"

#include "kernels/isa.h"

namespace ortgen::kernels {
namespace {

const Kernels& kernels() {
  static const Kernels& chosen = selected();
  return chosen;
}

}  // namespace

float max_value(std::span<const float> values) { return kernels().max_value(values.data(), values.size()); }

size_t argmax(std::span<const float> values) { return kernels().argmax(values.data(), values.size()); }

float exp_shifted(std::span<const float> values, float shift, float scale, std::span<float> output) {
  return kernels().exp_shifted(values.data(), values.size(), shift, scale, output.data());
}

}  // namespace ortgen::kernels
