// 16-bit floats in storage, with scalar conversions for code that runs once per model.
#pragma once

#include <bit>
#include <cstdint>

namespace ortgen::kernels {

struct Half {
  uint16_t bits;
};

// The upper half of a float32.
struct BrainFloat {
  uint16_t bits;
};

inline constexpr float kHalfMax = 65504.0f;

inline float to_float(BrainFloat value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

// Rounds to nearest even.
inline BrainFloat to_brain_float(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return {static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// Exact for finite values.
inline float to_float(Half half) {
  // Shifted into a float's fields, the value is 2^112 too small, whether it is normal or not.
  const float magnitude = std::bit_cast<float>(uint32_t{half.bits & 0x7fffu} << 13) * 0x1p112f;
  return half.bits & 0x8000 ? -magnitude : magnitude;
}

// Rounds to nearest even; saturates at kHalfMax.
inline Half to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000;
  const float magnitude = std::bit_cast<float>(bits & 0x7fffffff);
  if (!(magnitude < kHalfMax)) return {static_cast<uint16_t>(sign | 0x7bff)};
  // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
  if (magnitude < 0x1p-14f) return {static_cast<uint16_t>(sign | (std::bit_cast<uint32_t>(magnitude + 0.5f) & 0x7ff))};
  const uint32_t rebiased = (bits & 0x7fffffff) - (112u << 23);
  return {static_cast<uint16_t>(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13)};
}

}  // namespace ortgen::kernels
