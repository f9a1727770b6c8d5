// The arguments of the kernels for layers that keep a state in place of a cache.
#pragma once

#include "kernels/kernels.h"

namespace ortgen::kernels {

inline constexpr size_t kMaxTaps = 16;
inline constexpr size_t kMaxKeySize = 512;  // A strip is kept on the stack.

// A convolution over time, of each channel on its own.
struct ConvolutionArgs {
  size_t channels;
  size_t taps;
  const float* weights;  // [taps, channels], the oldest first
  const float* bias;     // Optional.
  Activation activation;
};

// The gated delta rule. A head's state M is [key_size, value_size], and each token does
//
//   correction = beta * (value - factor * (key x M));  M = factor * M + outer(key, correction);  output = query x M
//
// No column of M affects another, so it is kept as strips of [key_size, 16], which fit the CPU's first cache.
struct DeltaArgs {
  // Row r starts at data + r * stride.
  struct Rows {
    const float* data;
    size_t stride;
  };

  size_t key_size;
  size_t columns;  // Those of the strip that are in use.
  Rows queries, keys, values, factors, betas;
  float scale;  // Of the output.
  float* output;
  size_t output_stride;
  const float* next_strip;  // To prefetch.
};

// What one token did to a strip.
struct DeltaUpdate {
  float factor;
  const float* key;
  const float* correction;  // [16]
};

}  // namespace ortgen::kernels
