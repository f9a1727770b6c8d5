// What every instruction set's file starts from.
#pragma once

#include "kernels/half.h"
#include "kernels/kernels.h"

#define ORTGEN_INLINE [[gnu::always_inline]] inline

namespace ortgen::kernels {
namespace {

ORTGEN_INLINE int32_t word_at(const void* source) {
  int32_t word;
  __builtin_memcpy(&word, source, 4);
  return word;
}

// The four activations that meet one group of weights.
ORTGEN_INLINE int32_t group_of(const QuantisedBlock& block, size_t group) { return word_at(block.values + 4 * group); }

// What centres a dot product with unsigned weights.
template <int kBits>
ORTGEN_INLINE int32_t bias_of(const QuantisedBlock& block) {
  return kBits == 4 ? block.int4_bias : block.int8_bias;
}

}  // namespace
}  // namespace ortgen::kernels
