// Products with a packed matrix, with the bias, activation, gate and residual that follow them.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

// Bytes. The hardware prefetcher alone leaves part of the memory bandwidth unused.
constexpr size_t kWeightsAhead = 3072;
// Rows whose sums are held between the product and what follows it.
constexpr size_t kHeldRows = 48;

void quantise(const float* row, size_t width, QuantisedBlock* blocks) {
  for (size_t i = 0; i < width; i += kBlock, ++blocks) {
    const Floats low = load_up_to(row + i, width - i);
    const Floats high = i + kPanel < width ? load_up_to(row + i + kPanel, width - i - kPanel) : splat(0);
    const float largest = max_lanes(max(abs(low), abs(high)));
    const Floats inverse = splat(largest > 1e-30f ? 127 / largest : 0);
    blocks->scale = largest * (1.0f / 127);
    blocks->sum = round_to_bytes(low * inverse, high * inverse, blocks->values);
    blocks->int4_bias = -8 * blocks->sum;
  }
}

template <int kBits, bool kAsymmetric, size_t kRows>
[[gnu::noinline]] void quantised_tile(const std::byte* record, const QuantisedBlock* input, size_t blocks,
                                      float* output) {
  constexpr size_t kRecord = record_bytes(kBits, kAsymmetric);
  Floats sums[kRows];
  for (size_t r = 0; r < kRows; ++r) sums[r] = splat(0);
  for (const QuantisedBlock* end = input + blocks; input < end; ++input, record += kRecord) {
    for (size_t line = 0; line < kRecord; line += 64) __builtin_prefetch(record + kWeightsAhead + line);
    Floats dots[kRows];  // Exact: they stay below 2^24.
    dot<kBits>(record + record_header_bytes(kAsymmetric), input, blocks, dots);
    const Floats scales = load(reinterpret_cast<const Half*>(record));
    for (size_t r = 0; r < kRows; ++r) {
      const QuantisedBlock& block = input[r * blocks];
      if constexpr (kAsymmetric) {
        const Floats zero_points = load(reinterpret_cast<const int8_t*>(record + kPanel * sizeof(Half)));
        dots[r] = fma(zero_points, splat(static_cast<float>(-block.sum)), dots[r]);
      }
      sums[r] = fma(dots[r], scales * splat(block.scale), sums[r]);
    }
  }
  for (size_t r = 0; r < kRows; ++r) store(sums[r], output + r * kPanel);
}

template <size_t kRows>
[[gnu::noinline]] void float_tile(const std::byte* panel, const float* input, size_t width, float* output) {
  Floats sums[kRows][1];
  for (size_t r = 0; r < kRows; ++r) sums[r][0] = splat(0);
  accumulate(sums, input, width, reinterpret_cast<const float*>(panel), kPanel, width, {panel + kWeightsAhead, 64});
  for (size_t r = 0; r < kRows; ++r) store(sums[r][0], output + r * kPanel);
}

// Writes [rows, 16] sums of one panel.
template <int kBits, bool kAsymmetric>
void panel_product(const Matrix& matrix, size_t panel, const void* input, Range rows, float* sums) {
  constexpr size_t kTile = kBits == 4 ? kInt4Rows : kBits == 8 ? kInt8Rows : kFloatRows;
  const std::byte* weights = matrix.data + panel * matrix.panel_bytes();
  const size_t blocks = matrix.blocks();
  for (size_t row = rows.begin; row < rows.end; row += kTile, sums += kTile * kPanel) {
    with_constant<kTile>(rows.end - row, [&]<size_t kRows>() {
      if constexpr (kBits == 32) {
        float_tile<kRows>(weights, static_cast<const float*>(input) + row * matrix.inputs, matrix.inputs, sums);
      } else {
        const auto* quantised = static_cast<const QuantisedBlock*>(input) + row * blocks;
        quantised_tile<kBits, kAsymmetric, kRows>(weights, quantised, blocks, sums);
      }
    });
  }
}

void product(const Matrix& matrix, size_t panel, const void* input, Range rows, float* sums) {
  auto* product = &panel_product<32, false>;
  if (matrix.bits == 4) product = matrix.asymmetric ? &panel_product<4, true> : &panel_product<4, false>;
  if (matrix.bits == 8) product = matrix.asymmetric ? &panel_product<8, true> : &panel_product<8, false>;
  product(matrix, panel, input, rows, sums);
}

ORTGEN_INLINE Floats projected(const Projection& projection, size_t column, const float* sums) {
  const Floats value = load(sums) * splat(projection.matrix.factor);
  return projection.bias ? value + load(projection.bias + column) : value;
}

void linear(const LinearArgs& args, Range rows, Range panels) {
  const size_t width = args.main->matrix.outputs;
  alignas(64) float main[kHeldRows][kPanel], multiplier[kHeldRows][kPanel];
  for (size_t first = rows.begin; first < rows.end; first += kHeldRows) {
    const Range held{first, smaller(rows.end, first + kHeldRows)};
    for (size_t panel = panels.begin; panel < panels.end; ++panel) {
      product(args.main->matrix, panel, args.input, held, main[0]);
      if (args.multiplier) product(args.multiplier->matrix, panel, args.input, held, multiplier[0]);
      const size_t column = panel * kPanel;
      for (size_t row = held.begin; row < held.end; ++row) {
        Floats value = apply(args.activation, projected(*args.main, column, main[row - first]));
        if (args.multiplier) value = value * projected(*args.multiplier, column, multiplier[row - first]);
        if (args.residual) value = value + load_up_to(args.residual + row * width + column, width - column);
        store_up_to(value, args.output + row * width + column, width - column);
      }
    }
  }
}

}  // namespace
}  // namespace ortgen::kernels
