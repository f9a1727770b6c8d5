// The kernels are written once, over a vector of 16 floats. Each file in simd/ defines that vector for its instruction
// set (simd/portable.cc shows all that is needed), includes this file, and exports make_table().
//
// Everything has internal linkage, so the linker cannot give one instruction set's code to another.
#pragma once

#include "kernels/generic/attention.h"
#include "kernels/generic/experts.h"
#include "kernels/generic/linear.h"
#include "kernels/generic/recurrent.h"
#include "kernels/generic/rows.h"

namespace ortgen::kernels {
namespace {

constexpr Kernels make_table(const char* name) {
  return {.name = name,
          .quantise = quantise,
          .linear = linear,
          .normalise = normalise,
          .activate = activate,
          .add = add,
          .multiply = multiply,
          .add_scaled = add_scaled,
          .swiglu = swiglu,
          .rotate = rotate,
          .store = store_token,
          .prepare_query = prepare_query,
          .attend = attend,
          .merge = merge,
          .finish = finish,
          .convolve = convolve,
          .run_delta = run_delta,
          .replay_delta = replay_delta,
          .max_value = max_value,
          .argmax = argmax,
          .exp_shifted = exp_shifted};
}

}  // namespace
}  // namespace ortgen::kernels
