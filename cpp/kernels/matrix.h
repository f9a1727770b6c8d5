// The packed layout of a weight matrix, the same for every instruction set.
//
// Outputs are grouped in panels of 16, stored one after another, so a product reads memory front to back.
//   float32 panel:   [inputs][16] floats.
//   quantised panel: one record per quantisation block of 32 inputs:
//     16 float16 scales;
//     only if asymmetric: 16 int8 zero points relative to the middle of the range, and 16 bytes of padding;
//     groups of [16 outputs][4 consecutive inputs] bytes, the shape that dot-product instructions take.
//       int8: 8 groups of signed bytes.
//       int4: 4 groups of unsigned nibbles; the high nibbles of group g are the inputs of group g + 4.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ortgen::kernels {

inline constexpr size_t kPanel = 16;
inline constexpr size_t kBlock = 32;

constexpr size_t ceil_div(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return ceil_div(value, unit) * unit; }

constexpr size_t record_header_bytes(bool asymmetric) { return asymmetric ? 64 : 32; }
constexpr size_t record_bytes(int bits, bool asymmetric) {
  return record_header_bytes(asymmetric) + kPanel * kBlock * bits / 8;
}

struct Matrix {
  size_t outputs = 0;
  size_t inputs = 0;
  int bits = 32;  // 4, 8, or 32 for float32
  bool asymmetric = false;
  float factor = 1;  // A power of two that multiplies every scale; it keeps them in float16's normal range.
  std::byte* data = nullptr;

  constexpr bool quantised() const { return bits != 32; }
  constexpr size_t panels() const { return ceil_div(outputs, kPanel); }
  constexpr size_t blocks() const { return ceil_div(inputs, kBlock); }
  constexpr size_t panel_bytes() const {
    return quantised() ? blocks() * record_bytes(bits, asymmetric) : inputs * kPanel * sizeof(float);
  }
  constexpr size_t bytes() const { return panels() * panel_bytes(); }
};

// The constant inputs of a MatMulNBits node.
struct QuantisedWeights {
  const uint8_t* values;       // [outputs, groups, group_size * bits / 8]
  const float* scales;         // [outputs, groups]
  const uint8_t* zero_points;  // [outputs, ceil(groups * bits / 8)]; null unless the matrix is asymmetric
  size_t group_size;           // A multiple of kBlock.
};

// Both fill matrix.data, which must be zeroed and hold matrix.bytes().
void pack(const QuantisedWeights& weights, Matrix& matrix);
void pack(const float* weights, size_t input_stride, size_t output_stride, Matrix& matrix);

// The weights of one output, as [inputs] floats: an embedding, where the table is tied to the head.
void unpack_output(const Matrix& matrix, size_t output, float* weights);

}  // namespace ortgen::kernels
