// What a mixture of experts needs besides products.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

void swiglu(const SwigluArgs& args, const float* gate, const float* up, size_t count, float* output) {
  const Floats limit = splat(args.limit);
  for (size_t i = 0; i < count; i += kPanel) {
    const Floats capped = min(limit, load_up_to(gate + i, count - i));
    const Floats clamped = max(splat(-args.limit), min(limit, load_up_to(up + i, count - i)));
    store_up_to(logistic_of(capped, capped * splat(args.alpha)) * (clamped + splat(args.beta)), output + i, count - i);
  }
}

void add_scaled(const float* left, const float* right, float scale, size_t count, float* output) {
  for (size_t i = 0; i < count; i += kPanel) {
    const Floats sum = fma(load_up_to(right + i, count - i), splat(scale), load_up_to(left + i, count - i));
    store_up_to(sum, output + i, count - i);
  }
}

}  // namespace
}  // namespace ortgen::kernels
