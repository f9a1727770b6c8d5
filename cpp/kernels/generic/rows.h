// Kernels that make a pass or two over one row.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

void normalise(const NormArgs& args, const float* input, float* output) {
  const size_t width = args.width;
  float mean = 0;
  if (args.subtract_mean) {
    Floats sum = splat(0);
    for (size_t i = 0; i < width; i += kPanel) sum = sum + load_up_to(input + i, width - i);
    mean = sum_lanes(sum) / static_cast<float>(width);
  }
  Floats squares = splat(0);
  for (size_t i = 0; i < width; i += kPanel) {
    const Floats centred = load_up_to(input + i, width - i, mean) - splat(mean);
    squares = fma(centred, centred, squares);
  }
  const Floats scale = splat(1 / __builtin_sqrtf(sum_lanes(squares) / static_cast<float>(width) + args.epsilon));
  for (size_t i = 0; i < width; i += kPanel) {
    Floats value = (load_up_to(input + i, width - i) - splat(mean)) * scale * load_up_to(args.weight + i, width - i);
    if (args.bias) value = value + load_up_to(args.bias + i, width - i);
    store_up_to(value, output + i, width - i);
  }
}

void activate(Activation activation, const float* input, size_t count, float* output) {
  for (size_t i = 0; i < count; i += kPanel)
    store_up_to(apply(activation, load_up_to(input + i, count - i)), output + i, count - i);
}

void add(const float* left, const float* right, size_t count, float* output) {
  for (size_t i = 0; i < count; i += kPanel)
    store_up_to(load_up_to(left + i, count - i) + load_up_to(right + i, count - i), output + i, count - i);
}

void multiply(const float* left, const float* right, size_t count, float* output) {
  for (size_t i = 0; i < count; i += kPanel)
    store_up_to(load_up_to(left + i, count - i) * load_up_to(right + i, count - i), output + i, count - i);
}

float max_value(const float* values, size_t count) {
  Floats largest = splat(-kInfinity);
  for (size_t i = 0; i < count; i += kPanel) largest = max(load_up_to(values + i, count - i, -kInfinity), largest);
  return max_lanes(largest);
}

size_t argmax(const float* values, size_t count) {
  constexpr size_t kChunk = 512;  // Only the winning chunk is searched value by value.
  float largest = -kInfinity;
  size_t winner = 0;
  for (size_t first = 0; first < count; first += kChunk) {
    const float candidate = max_value(values + first, smaller(kChunk, count - first));
    if (candidate > largest) largest = candidate, winner = first;
  }
  for (size_t i = winner; i < count; ++i)
    if (values[i] == largest) return i;
  return 0;
}

float exp_shifted(const float* values, size_t count, float shift, float scale, float* output) {
  constexpr size_t kChunk = 1024;  // Chunks are summed in double, so that a large vocabulary loses no precision.
  double total = 0;
  for (size_t first = 0; first < count; first += kChunk) {
    Floats sum = splat(0);
    for (size_t i = first; i < smaller(count, first + kChunk); i += kPanel) {
      const Floats weight = exp((load_up_to(values + i, count - i, -kInfinity) - splat(shift)) * splat(scale));
      store_up_to(weight, output + i, count - i);
      sum = sum + weight;
    }
    total += sum_lanes(sum);
  }
  return static_cast<float>(total);
}

}  // namespace
}  // namespace ortgen::kernels
