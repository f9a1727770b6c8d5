// Layers that keep a state in place of a cache. kernels/recurrence.h has the arithmetic.
#pragma once

#include "kernels/generic/math.h"
#include "kernels/recurrence.h"

namespace ortgen::kernels {
namespace {

void convolve(const ConvolutionArgs& args, const float* const* inputs, Range channels, float* output) {
  for (size_t i = channels.begin; i < channels.end; i += kPanel) {
    const size_t count = channels.end - i;
    Floats sum = args.bias ? load_up_to(args.bias + i, count) : splat(0);
    for (size_t tap = 0; tap < args.taps; ++tap)
      sum = fma(load_up_to(inputs[tap] + i, count), load_up_to(args.weights + tap * args.channels + i, count), sum);
    store_up_to(apply(args.activation, sum), output + i, count);
  }
}

// Calls body(i, half) for each row of a strip. Even and odd rows have their own sums, which hides the latency of each.
template <class Body>
ORTGEN_INLINE void for_each_strip_row(size_t key_size, Body&& body) {
  size_t i = 0;
  for (; i + 1 < key_size; i += 2) body(i, 0), body(i + 1, 1);
  if (i < key_size) body(i, 0);
}

ORTGEN_INLINE Floats updated(const float* row, Floats factor, float key, Floats correction) {
  return fma(splat(key), correction, load(row) * factor);
}

void replay_delta(const DeltaUpdate& update, size_t key_size, const float* from, float* to) {
  const Floats factor = splat(update.factor), correction = load(update.correction);
  const float* key = update.key;
  for (size_t i = 0; i < key_size; ++i) store(updated(from + i * kPanel, factor, key[i], correction), to + i * kPanel);
}

// One sweep over the strip updates it, gives this token's output, and multiplies it by the next token's key.
void run_delta(const DeltaArgs& args, Range rows, const float* from, float* to, float* corrections) {
  const auto row_of = [](DeltaArgs::Rows all, size_t row) { return all.data + row * all.stride; };
  const float *key = row_of(args.keys, rows.begin), *ahead = args.next_strip;
  Floats recalled[2] = {splat(0), splat(0)};
  for_each_strip_row(args.key_size, [&](size_t i, size_t half) {
    recalled[half] = fma(splat(key[i]), load(from + i * kPanel), recalled[half]);
  });
  for (size_t row = rows.begin; row < rows.end; ++row, from = to) {
    const Floats factor = splat(*row_of(args.factors, row)), value = load_up_to(row_of(args.values, row), args.columns);
    const Floats correction = (value - factor * (recalled[0] + recalled[1])) * splat(*row_of(args.betas, row));
    if (corrections) store(correction, corrections + (row - rows.begin) * kPanel);

    const float *query = row_of(args.queries, row), *next_key = row_of(args.keys, smaller(row + 1, rows.end - 1));
    for (size_t i = 0; row + 2 < rows.end && i < args.key_size; i += kPanel) {
      __builtin_prefetch(query + args.queries.stride + i);
      __builtin_prefetch(next_key + args.keys.stride + i);
    }
    Floats output[2] = {recalled[0] = splat(0), recalled[1] = splat(0)};
    for_each_strip_row(args.key_size, [&](size_t i, size_t half) {
      const Floats state = updated(from + i * kPanel, factor, key[i], correction);
      store(state, to + i * kPanel);
      __builtin_prefetch(ahead + i * kPanel);
      output[half] = fma(splat(query[i]), state, output[half]);
      recalled[half] = fma(splat(next_key[i]), state, recalled[half]);
    });
    store_up_to((output[0] + output[1]) * splat(args.scale), args.output + row * args.output_stride, args.columns);
    key = next_key;
    ahead = to;
  }
}

}  // namespace
}  // namespace ortgen::kernels
