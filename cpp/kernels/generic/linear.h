// Products with a packed matrix, with the bias, activation, gate and residual that follow them.
#pragma once

#include "kernels/generic/tiles.h"

namespace ortgen::kernels {
namespace {

static_assert(kRowUnit % kWideRows == 0 && kRowUnit % kFloatRows == 0 && kPanelUnit % kWidePanels == 0);

// With fewer rows, unpacking costs more than it saves.
constexpr size_t kManyRows = 18;

void quantise(const float* row, size_t width, QuantisedBlock* blocks) {
  for (size_t i = 0; i < width; i += kBlock, ++blocks) {
    const Floats low = load_up_to(row + i, width - i);
    const Floats high = i + kPanel < width ? load_up_to(row + i + kPanel, width - i - kPanel) : splat(0);
    const float largest = max_lanes(max(abs(low), abs(high)));
    const Floats inverse = splat(largest > 1e-30f ? 127 / largest : 0);
    const int32_t sum = round_to_bytes(low * inverse, high * inverse, blocks->values);
    blocks->scale = largest * (1.0f / 127);
    blocks->negated_sum = static_cast<float>(-sum);
    blocks->int4_bias = -8 * sum;
    blocks->int8_bias = -128 * sum;
  }
}

// Writes [panels][kHeldRows][16] sums, for at most kWidePanels panels.
using Product = void(const Matrix& matrix, Range panels, const void* input, Range rows, float* sums);

template <int kBits, bool kAsymmetric>
void quantised_product(const Matrix& matrix, Range panels, const void* all_input, Range rows, float* sums) {
  const size_t blocks = matrix.blocks(), count = rows.end - rows.begin;
  const QuantisedBlock* input = static_cast<const QuantisedBlock*>(all_input) + rows.begin * blocks;
  const size_t tiles = count >= kManyRows && panels.end - panels.begin == kWidePanels ? count / kWideRows : 0;
  if (tiles) WideProduct<kBits, kAsymmetric>(matrix, panels.begin).run(input, tiles, sums);
  for (size_t panel = panels.begin; panel < panels.end; ++panel, sums += kPanelSums) {
    const std::byte* weights = matrix.data + panel * matrix.panel_bytes();
    for (size_t row = tiles * kWideRows; row < count; row += kNarrowRows) {
      with_constant<kNarrowRows>(count - row, [&]<size_t kRows>() {
        narrow_tile<kBits, kAsymmetric, kRows>(weights, input + row * blocks, blocks, sums + row * kPanel);
      });
    }
  }
}

template <class Element>
void float_product(const Matrix& matrix, Range panels, const void* all_input, Range rows, float* sums) {
  const size_t width = matrix.inputs, count = rows.end - rows.begin, bytes = matrix.panel_bytes();
  const float* input = static_cast<const float*>(all_input) + rows.begin * width;
  const std::byte* weights = matrix.data + panels.begin * bytes;
  const size_t tiles = count >= kManyRows && panels.end - panels.begin == kWidePanels ? count / kFloatRows : 0;
  for (size_t tile = 0, row = 0; tile < tiles; ++tile, row += kFloatRows) {
    const size_t stride = ceil_div(kWidePanels * bytes, tiles * width);  // Between them they fetch the next panels.
    float_tile<Element, kFloatRows, kWidePanels>(weights, input + row * width, width, sums + row * kPanel,
                                                 {weights + kWidePanels * bytes + tile * width * stride, stride});
  }
  for (size_t panel = panels.begin; panel < panels.end; ++panel, weights += bytes, sums += kPanelSums) {
    for (size_t row = tiles * kFloatRows; row < count; row += kFloatRows) {
      with_constant<kFloatRows>(count - row, [&]<size_t kRows>() {
        float_tile<Element, kRows, 1>(weights, input + row * width, width, sums + row * kPanel,
                                      {weights + kWeightsAhead, kPanel * sizeof(Element)});
      });
    }
  }
}

Product* product_for(const Matrix& matrix) {
  if (matrix.bits == 4) return matrix.asymmetric ? quantised_product<4, true> : quantised_product<4, false>;
  if (matrix.bits == 8) return matrix.asymmetric ? quantised_product<8, true> : quantised_product<8, false>;
  if (matrix.bits == 16) return matrix.bfloat ? float_product<BrainFloat> : float_product<Half>;
  return float_product<float>;
}

// One panel's sums to its columns of the output. `args` is a copy, which the stores cannot alias.
void finish_panel(const LinearArgs args, size_t column, Range rows, const float* main, const float* multiplier) {
  const size_t left = args.main->matrix.outputs - column, stride = args.stride ? args.stride : left + column;
  const Projection& second = args.multiplier ? *args.multiplier : *args.main;
  const Floats factors[] = {splat(args.main->matrix.factor), splat(second.matrix.factor)};
  const Floats biases[] = {args.main->bias ? load(args.main->bias + column) : splat(0),
                           second.bias ? load(second.bias + column) : splat(0)};
  for (size_t row = rows.begin; row < rows.end; ++row, main += kPanel, multiplier += kPanel) {
    const size_t offset = row * stride + column;
    if (rows.end - rows.begin >= kManyRows) {  // No hardware prefetcher follows so many rows.
      __builtin_prefetch(args.output + offset + kWidePanels * kPanel, 1, 2);
      if (args.residual) __builtin_prefetch(args.residual + offset + kWidePanels * kPanel, 0, 2);
    }
    Floats value = fma(load(main), factors[0], biases[0]);
    if (args.main_addend) value = value + load_up_to(args.main_addend + offset, left);
    value = apply(args.activation, value);
    if (args.multiplier) {
      const Floats factor = fma(load(multiplier), factors[1], biases[1]);
      value = value * (args.multiplier_addend ? factor + load_up_to(args.multiplier_addend + offset, left) : factor);
    }
    if (args.residual) value = value + load_up_to(args.residual + offset, left);
    store_up_to(value, args.output + offset, left);
  }
}

void linear(const LinearArgs& args, Range rows, Range panels) {
  alignas(64) float main[kWidePanels][kPanelSums], multiplier[kWidePanels][kPanelSums];
  for (size_t row = rows.begin; row < rows.end; row += kHeldRows) {
    const Range held{row, smaller(rows.end, row + kHeldRows)};
    for (size_t first = panels.begin; first < panels.end; first += kWidePanels) {
      const Range some{first, smaller(panels.end, first + kWidePanels)};
      product_for(args.main->matrix)(args.main->matrix, some, args.input, held, main[0]);
      if (const Projection* second = args.multiplier)
        product_for(second->matrix)(second->matrix, some, args.input, held, multiplier[0]);
      for (size_t panel = some.begin; panel < some.end; ++panel)
        finish_panel(args, panel * kPanel, held, main[panel - first], multiplier[panel - first]);
    }
  }
}

}  // namespace
}  // namespace ortgen::kernels
