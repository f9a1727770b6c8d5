#include "kernels/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/half.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kGroupBytes = kPanel * 4;
constexpr size_t kZeroPointOffset = kPanel * sizeof(Half);

// Four nibbles to the low halves of four bytes.
uint32_t spread_nibbles(const uint8_t* source) {
  const uint32_t pairs = source[0] | uint32_t{source[1]} << 16;
  return (pairs | pairs << 4) & 0x0f0f0f0f;
}

void pack_block(const uint8_t* source, int bits, std::byte* lane) {
  for (int group = 0; group < bits; ++group) {
    uint32_t word;
    if (bits == 4) {
      word = spread_nibbles(source + 2 * group) | spread_nibbles(source + 8 + 2 * group) << 4;
    } else {
      std::memcpy(&word, source + 4 * group, 4);
      word ^= 0x80808080;
    }
    std::memcpy(lane + group * kGroupBytes, &word, 4);
  }
}

int centred_zero_point(const uint8_t* row, size_t group, int bits) {
  return bits == 8 ? row[group] - 128 : (row[group / 2] >> (group % 2 * 4) & 15) - 8;
}

template <class Element>
void pack_floats(const FloatWeights& weights, const Matrix& matrix, Range panels) {
  // A few inputs of every panel at a time, so that either order of the source is read in whole cache lines.
  constexpr size_t kInputs = 32;
  for (size_t start = 0; start < matrix.inputs; start += kInputs) {
    for (size_t panel = panels.begin; panel < panels.end; ++panel) {
      const size_t lanes = std::min(kPanel, matrix.outputs - panel * kPanel);
      Element* packed = reinterpret_cast<Element*>(matrix.data + panel * matrix.panel_bytes()) + start * kPanel;
      for (size_t input = start; input < std::min(matrix.inputs, start + kInputs); ++input, packed += kPanel) {
        const Element* source = static_cast<const Element*>(weights.values) + input * weights.input_stride +
                                panel * kPanel * weights.output_stride;
        for (size_t lane = 0; lane < lanes; ++lane) packed[lane] = source[lane * weights.output_stride];
      }
    }
  }
}

float float_at(const Matrix& matrix, const std::byte* panel, size_t index) {
  if (matrix.bits == 32) return reinterpret_cast<const float*>(panel)[index];
  const uint16_t bits = reinterpret_cast<const uint16_t*>(panel)[index];
  return matrix.bfloat ? to_float(BrainFloat{bits}) : to_float(Half{bits});
}

}  // namespace

// Brings the largest scale to just under 2^15.
float scale_factor(const float* scales, size_t count) {
  float largest = 0;
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(scales[i]));
  int exponent = 0;
  std::frexp(largest, &exponent);
  return std::ldexp(1.0f, std::clamp(exponent - 15, -100, 100));
}

void pack(const QuantisedWeights& weights, const Matrix& matrix, Range panels) {
  const int bits = matrix.bits;
  const size_t groups = ceil_div(matrix.inputs, weights.group_size);
  const size_t blocks = matrix.blocks(), blocks_per_group = weights.group_size / kBlock;
  const size_t header = record_header_bytes(matrix.asymmetric), stride = record_bytes(bits, matrix.asymmetric);
  const float inverse = 1 / matrix.factor;

  for (size_t output = panels.begin * kPanel; output < std::min(matrix.outputs, panels.end * kPanel); ++output) {
    const size_t lane = output % kPanel;
    const uint8_t* source = weights.values + output * groups * weights.group_size * bits / 8;
    std::byte* record = matrix.data + output / kPanel * matrix.panel_bytes();
    for (size_t group = 0, block = 0; group < groups; ++group) {
      const Half scale = to_half(weights.scales[output * groups + group] * inverse);
      for (const size_t end = std::min(blocks, block + blocks_per_group); block < end; ++block, record += stride) {
        std::memcpy(record + lane * sizeof(Half), &scale, sizeof(Half));
        if (matrix.asymmetric) {
          const uint8_t* row = weights.zero_points + output * ceil_div(groups * bits, 8);
          record[kZeroPointOffset + lane] = static_cast<std::byte>(centred_zero_point(row, group, bits));
        }
        pack_block(source + block * kBlock * bits / 8, bits, record + header + lane * 4);
      }
    }
  }
}

void pack(const FloatWeights& weights, const Matrix& matrix, Range panels) {
  (matrix.bits == 32 ? pack_floats<float> : pack_floats<uint16_t>)(weights, matrix, panels);
}

void unpack_output(const Matrix& matrix, size_t output, float* weights) {
  const std::byte* panel = matrix.data + output / kPanel * matrix.panel_bytes();
  const size_t lane = output % kPanel;
  if (!matrix.quantised()) {
    for (size_t i = 0; i < matrix.inputs; ++i) weights[i] = float_at(matrix, panel, i * kPanel + lane);
    return;
  }
  for (size_t block = 0; block < matrix.blocks(); ++block) {
    const std::byte* record = panel + block * record_bytes(matrix.bits, matrix.asymmetric);
    const float scale = to_float(reinterpret_cast<const Half*>(record)[lane]) * matrix.factor;
    const int zero_point = matrix.asymmetric ? static_cast<int8_t>(record[kZeroPointOffset + lane]) : 0;
    const auto* bytes = reinterpret_cast<const int8_t*>(record + record_header_bytes(matrix.asymmetric) + lane * 4);
    for (size_t i = 0; i < std::min(kBlock, matrix.inputs - block * kBlock); ++i) {
      const int value = matrix.bits == 8 ? bytes[i / 4 * kGroupBytes + i % 4]
                                         : (bytes[i / 4 % 4 * kGroupBytes + i % 4] >> (i / 16 * 4) & 15) - 8;
      weights[block * kBlock + i] = static_cast<float>(value - zero_point) * scale;
    }
  }
}

}  // namespace ortgen::kernels
