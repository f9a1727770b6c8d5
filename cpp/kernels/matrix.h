// The packed layout of a weight matrix, which products with few rows read as it is. For many rows, each instruction set
// unpacks a few records at a time into a layout of its own.
//
// Outputs are grouped in panels of 16, stored one after another, so a product reads memory front to back.
//   float panel:     [inputs][16] floats, of 32 or 16 bits.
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

struct Range {
  size_t begin, end;
};

struct Matrix {
  size_t outputs = 0;
  size_t inputs = 0;
  int bits = 32;  // 4 or 8 if quantised, else 16 or 32
  bool asymmetric = false;
  bool bfloat = false;  // At 16 bits: bfloat16, else float16.
  float factor = 1;     // A power of two that multiplies every scale; it keeps them in float16's normal range.
  std::byte* data = nullptr;

  constexpr bool quantised() const { return bits < 16; }
  constexpr size_t panels() const { return ceil_div(outputs, kPanel); }
  constexpr size_t blocks() const { return ceil_div(inputs, kBlock); }
  constexpr size_t panel_bytes() const {
    return quantised() ? blocks() * record_bytes(bits, asymmetric) : inputs * kPanel * bits / 8;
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

// A float matrix of the packed one's type. The strides count elements.
struct FloatWeights {
  const void* values;
  size_t input_stride, output_stride;
};

// What Matrix::factor must be before these scales are packed.
float scale_factor(const float* scales, size_t count);

// Both fill some panels of matrix.data, which must be zeroed and hold matrix.bytes().
void pack(const QuantisedWeights& weights, const Matrix& matrix, Range panels);
void pack(const FloatWeights& weights, const Matrix& matrix, Range panels);

// The weights of one output, as [inputs] floats: an embedding, where the table is tied to the head.
void unpack_output(const Matrix& matrix, size_t output, float* weights);

}  // namespace ortgen::kernels
