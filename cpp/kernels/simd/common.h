// What every instruction set's file starts from.
#pragma once

#include "kernels/half.h"
#include "kernels/kernels.h"

#define ORTGEN_INLINE [[gnu::always_inline]] inline

namespace ortgen::kernels {
namespace {

// The four activations that meet one group of weights.
ORTGEN_INLINE int32_t group_of(const QuantisedBlock& block, size_t group) {
  int32_t word;
  __builtin_memcpy(&word, block.values + 4 * group, 4);
  return word;
}

}  // namespace
}  // namespace ortgen::kernels
