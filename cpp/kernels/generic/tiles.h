// The innermost loops of a product. Each sums an output over its inputs in order, so all give the same bits.
// They write [panels][kHeldRows][16] sums.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

// Bytes. The hardware prefetcher alone leaves part of the memory bandwidth unused.
constexpr size_t kWeightsAhead = 3072;
constexpr size_t kPanelSums = kHeldRows * kPanel;

ORTGEN_INLINE Floats scales_of(const std::byte* record) { return load(reinterpret_cast<const Half*>(record)); }
ORTGEN_INLINE Floats zero_points_of(const std::byte* record) {
  return load(reinterpret_cast<const int8_t*>(record + kPanel * sizeof(Half)));
}

// `dots` are exact: they stay below 2^24.
template <bool kAsymmetric>
ORTGEN_INLINE Floats add_block(Floats sum, Floats dots, Floats scales, Floats zero_points,
                               const QuantisedBlock& block) {
  if constexpr (kAsymmetric) dots = fma(zero_points, splat(block.negated_sum), dots);
  return fma(dots, scales * splat(block.scale), sum);
}

// For few rows: one panel, straight from memory.
template <int kBits, bool kAsymmetric, size_t kRows>
[[gnu::noinline]] void narrow_tile(const std::byte* record, const QuantisedBlock* input, size_t blocks, float* output) {
  constexpr size_t kRecord = record_bytes(kBits, kAsymmetric);
  Floats sums[kRows];
  for (size_t r = 0; r < kRows; ++r) sums[r] = splat(0);
  for (const QuantisedBlock* end = input + blocks; input < end; ++input, record += kRecord) {
    for (size_t line = 0; line < kRecord; line += 64) __builtin_prefetch(record + kWeightsAhead + line);
    Floats dots[kRows];
    dot<kBits>(record + record_header_bytes(kAsymmetric), input, blocks, dots);
    const Floats scales = scales_of(record), zero_points = kAsymmetric ? zero_points_of(record) : splat(0);
    for (size_t r = 0; r < kRows; ++r)
      sums[r] = add_block<kAsymmetric>(sums[r], dots[r], scales, zero_points, input[r * blocks]);
  }
  for (size_t r = 0; r < kRows; ++r) store(sums[r], output + r * kPanel);
}

// For many rows: kWidePanels panels, of which as many blocks are unpacked as the level 1 cache holds.
template <int kBits, bool kAsymmetric>
class WideProduct {
 public:
  WideProduct(const Matrix& matrix, size_t first_panel)
      : weights_(matrix.data + first_panel * matrix.panel_bytes()),
        panel_bytes_(matrix.panel_bytes()),
        blocks_(matrix.blocks()) {}

  void run(const QuantisedBlock* input, size_t tiles, float* output) {
    const size_t step = ceil_div(blocks_, ceil_div(blocks_, kMostBlocks));
    for (size_t first = 0; first < blocks_; first += step) {
      const size_t count = smaller(step, blocks_ - first);
      unpack_blocks(first, count);
      // The tiles fetch what is unpacked next: more of these panels, or the start of the next ones.
      const size_t next = first + count < blocks_ ? (first + count) * kRecord : kWidePanels * panel_bytes_;
      Prefetch prefetch{weights_ + next, ceil_div(step * kRecord, count * tiles)};
      for (size_t row = 0; row < tiles * kWideRows; row += kWideRows, prefetch.from += count * prefetch.stride)
        tile(input + row * blocks_ + first, count, first > 0, output + row * kPanel, prefetch);
    }
  }

 private:
  static constexpr size_t kRecord = record_bytes(kBits, kAsymmetric);

  struct Block {
    Unpacked<kBits> weights[kWidePanels];
    Floats scales[kWidePanels];
    Floats zero_points[kWidePanels];
  };
  static constexpr size_t kMostBlocks = 23 * 1024 / sizeof(Block);

  void unpack_blocks(size_t first, size_t count) {
    for (size_t p = 0; p < kWidePanels; ++p) {
      const std::byte* record = weights_ + p * panel_bytes_ + first * kRecord;
      for (Block* block = unpacked_; block < unpacked_ + count; ++block, record += kRecord) {
        unpack<kBits>(record + record_header_bytes(kAsymmetric), block->weights[p]);
        block->scales[p] = scales_of(record);
        if constexpr (kAsymmetric) block->zero_points[p] = zero_points_of(record);
      }
    }
  }

  [[gnu::noinline]] void tile(const QuantisedBlock* input, size_t count, bool resume, float* output,
                              Prefetch prefetch) const {
    const size_t stride = blocks_;
    Floats sums[kWideRows][kWidePanels];
    for (size_t r = 0; r < kWideRows; ++r)
      for (size_t p = 0; p < kWidePanels; ++p)
        sums[r][p] = resume ? load(output + p * kPanelSums + r * kPanel) : splat(0);
    for (const Block* block = unpacked_; block < unpacked_ + count;
         ++block, ++input, prefetch.from += prefetch.stride) {
      for (size_t p = 0; p < kWidePanels; ++p) __builtin_prefetch(prefetch.from + p * panel_bytes_, 0, 2);
      Floats dots[kWideRows][kWidePanels];
      wide_dot<kBits>(block->weights, input, stride, dots);
      for (size_t r = 0; r < kWideRows; ++r)
        for (size_t p = 0; p < kWidePanels; ++p)
          sums[r][p] = add_block<kAsymmetric>(sums[r][p], dots[r][p], block->scales[p],
                                              kAsymmetric ? block->zero_points[p] : splat(0), input[r * stride]);
    }
    for (size_t r = 0; r < kWideRows; ++r)
      for (size_t p = 0; p < kWidePanels; ++p) store(sums[r][p], output + p * kPanelSums + r * kPanel);
  }

  const std::byte* const weights_;
  const size_t panel_bytes_, blocks_;
  alignas(64) Block unpacked_[kMostBlocks];
};

template <class Element, size_t kRows, size_t kPanels>
[[gnu::noinline]] void float_tile(const std::byte* panel, const float* input, size_t width, float* output,
                                  Prefetch prefetch) {
  Floats sums[kRows][kPanels];
  for (auto& row : sums)
    for (Floats& sum : row) sum = splat(0);
  const Columns<Element> weights{reinterpret_cast<const Element*>(panel), kPanel, width * kPanel};
  accumulate(sums, input, width, weights, width, prefetch);
  for (size_t r = 0; r < kRows; ++r)
    for (size_t p = 0; p < kPanels; ++p) store(sums[r][p], output + p * kPanelSums + r * kPanel);
}

}  // namespace
}  // namespace ortgen::kernels
