// The layout of a page: one KV head's keys and values at 32 positions.
//
//   float32: keys [head_size][32], then values [32][width], where width is head_size padded to 16.
//   integer: keys [width / 2][32][2], values [16][width][2], then 32 float scales for the keys and 32 for the values.
//     The two numbers that one 32-bit lane multiplies and adds lie side by side. Each position has its own scales, so
//     what is stored for it never depends on its neighbours.
#pragma once

#include "kernels/matrix.h"

namespace ortgen::kernels {

inline constexpr size_t kPageTokens = 32;
inline constexpr size_t kMaxHeadSize = 1024;  // Heads and partial results are kept on the stack.

struct PageFormat {
  size_t head_size;
  int bits;  // 32 for float32; 16 or 8 for integers

  constexpr bool integer() const { return bits != 32; }
  constexpr size_t width() const { return round_up(head_size, kPanel); }
  // In elements.
  constexpr size_t values_start() const { return kPageTokens * (integer() ? width() : head_size); }
  constexpr size_t key_index(size_t slot, size_t i) const {
    return integer() ? (i / 2 * kPageTokens + slot) * 2 + i % 2 : i * kPageTokens + slot;
  }
  constexpr size_t value_index(size_t slot, size_t i) const {
    return values_start() + (integer() ? (slot / 2 * width() + i) * 2 + slot % 2 : slot * width() + i);
  }
  // In bytes.
  constexpr size_t scales_start() const { return (values_start() + kPageTokens * width()) * bits / 8; }
  constexpr size_t bytes() const { return scales_start() + (integer() ? 2 * kPageTokens * sizeof(float) : 0); }

  // A partial result: the weighted sum of values, the largest score and the sum of weights, then padding.
  constexpr size_t partial_floats() const { return width() + kPanel; }
};

// What a page holds for one position, as [head_size] floats.
void read_key(PageFormat format, const std::byte* page, size_t slot, float* key);
void read_value(PageFormat format, const std::byte* page, size_t slot, float* value);

}  // namespace ortgen::kernels
