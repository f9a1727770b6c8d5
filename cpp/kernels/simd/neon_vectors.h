// The vectors of AArch64 NEON, and the product of few rows by the dot-product extension.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

struct Floats {
  float32x4_t part[4];
};

template <class Part>
ORTGEN_INLINE Floats each(Part part) {
  return {part(0), part(1), part(2), part(3)};
}

ORTGEN_INLINE Floats splat(float value) {
  return each([=](int) { return vdupq_n_f32(value); });
}
ORTGEN_INLINE Floats load(const float* source) {
  return each([=](int i) { return vld1q_f32(source + 4 * i); });
}
ORTGEN_INLINE Floats load(const Half* source) {
  return each([=](int i) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&source[4 * i].bits))); });
}
ORTGEN_INLINE Floats load(const BrainFloat* source) {
  return each([=](int i) { return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&source[4 * i].bits), 16)); });
}
ORTGEN_INLINE Floats load(const int8_t* source) {
  return each([=](int i) {
    const int16x8_t eight = vmovl_s8(vld1_s8(source + i / 2 * 8));
    return vcvtq_f32_s32(i % 2 ? vmovl_high_s16(eight) : vmovl_s16(vget_low_s16(eight)));
  });
}
ORTGEN_INLINE void store(Floats a, float* target) {
  for (int i = 0; i < 4; ++i) vst1q_f32(target + 4 * i, a.part[i]);
}

ORTGEN_INLINE Floats operator+(Floats a, Floats b) {
  return each([&](int i) { return a.part[i] + b.part[i]; });
}
ORTGEN_INLINE Floats operator-(Floats a, Floats b) {
  return each([&](int i) { return a.part[i] - b.part[i]; });
}
ORTGEN_INLINE Floats operator*(Floats a, Floats b) {
  return each([&](int i) { return a.part[i] * b.part[i]; });
}
ORTGEN_INLINE Floats operator/(Floats a, Floats b) {
  return each([&](int i) { return a.part[i] / b.part[i]; });
}
ORTGEN_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return each([&](int i) { return vfmaq_f32(c.part[i], a.part[i], b.part[i]); });
}
// NEON's own max and min treat NaN differently from the other instruction sets.
ORTGEN_INLINE Floats max(Floats a, Floats b) {
  return each([&](int i) { return vbslq_f32(vcgtq_f32(a.part[i], b.part[i]), a.part[i], b.part[i]); });
}
ORTGEN_INLINE Floats min(Floats a, Floats b) {
  return each([&](int i) { return vbslq_f32(vcltq_f32(a.part[i], b.part[i]), a.part[i], b.part[i]); });
}
ORTGEN_INLINE Floats zero_where_less(Floats a, Floats b, Floats value) {
  return each([&](int i) { return vbslq_f32(vcltq_f32(a.part[i], b.part[i]), vdupq_n_f32(0), value.part[i]); });
}
ORTGEN_INLINE Floats low_bits_as_exponent(Floats a) {
  return each([&](int i) { return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.part[i]), 23)); });
}

ORTGEN_INLINE float sum_lanes(Floats a) {
  const float32x4_t four = (a.part[0] + a.part[2]) + (a.part[1] + a.part[3]);
  return vaddv_f32(vget_low_f32(four) + vget_high_f32(four));
}
ORTGEN_INLINE float max_lanes(Floats a) {
  return vmaxvq_f32(vmaxq_f32(vmaxq_f32(a.part[0], a.part[1]), vmaxq_f32(a.part[2], a.part[3])));
}

ORTGEN_INLINE int8x16_t rounded(Floats a) {
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a.part[0])), vcvtnq_s32_f32(a.part[1]));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(a.part[2])), vcvtnq_s32_f32(a.part[3]));
  return vqmovn_high_s16(vqmovn_s16(low), high);
}
ORTGEN_INLINE int32_t round_to_bytes(Floats low, Floats high, int8_t* bytes) {
  const int8x16_t first = rounded(low), second = rounded(high);
  vst1q_s8(bytes, first);
  vst1q_s8(bytes + kPanel, second);
  return vaddlvq_s8(first) + vaddlvq_s8(second);
}

ORTGEN_INLINE void round_to_words(Floats a, int16_t* words) {
  for (int i = 0; i < 4; ++i) vst1_s16(words + 4 * i, vqmovn_s32(vcvtnq_s32_f32(a.part[i])));
}

struct Ints {
  int32x4_t part[4];
};
// For each eight lanes, the first numbers of their pairs and then the second.
struct Pairs {
  int16x8x2_t half[2];
};

ORTGEN_INLINE Floats to_floats(Ints a) {
  return each([&](int i) { return vcvtq_f32_s32(a.part[i]); });
}
ORTGEN_INLINE Pairs load_pairs(const int16_t* source) { return {vld2q_s16(source), vld2q_s16(source + 16)}; }
ORTGEN_INLINE Pairs load_pairs(const int8_t* source) {
  const int8x16x2_t bytes = vld2q_s8(source);
  return {int16x8x2_t{vmovl_s8(vget_low_s8(bytes.val[0])), vmovl_s8(vget_low_s8(bytes.val[1]))},
          int16x8x2_t{vmovl_high_s8(bytes.val[0]), vmovl_high_s8(bytes.val[1])}};
}
ORTGEN_INLINE Ints add_products(Ints sum, Pairs pairs, int32_t factors) {
  const int16x4_t both = vreinterpret_s16_s32(vdup_n_s32(factors));
  for (int i = 0; i < 2; ++i) {
    const int16x8_t first = pairs.half[i].val[0], second = pairs.half[i].val[1];
    int32x4_t &low = sum.part[2 * i], &high = sum.part[2 * i + 1];
    low = vmlal_lane_s16(vmlal_lane_s16(low, vget_low_s16(first), both, 0), vget_low_s16(second), both, 1);
    high = vmlal_high_lane_s16(vmlal_high_lane_s16(high, first, both, 0), second, both, 1);
  }
  return sum;
}

// Four outputs' weights in one group.
template <int kBits>
ORTGEN_INLINE int8x16_t weights_of(const std::byte* groups, size_t group, size_t part) {
  const uint8x16_t bytes = vld1q_u8(reinterpret_cast<const uint8_t*>(groups) + group % kBits * 64 + part * 16);
  if constexpr (kBits == 8) return vreinterpretq_s8_u8(bytes);
  return vreinterpretq_s8_u8(group < 4 ? vandq_u8(bytes, vdupq_n_u8(15)) : vshrq_n_u8(bytes, 4));
}

// The same, centred on 0.
template <int kBits>
ORTGEN_INLINE int8x16_t centred_weights(const std::byte* groups, size_t group, size_t part) {
  return vsubq_s8(weights_of<kBits>(groups, group, part), vdupq_n_s8(kBits == 4 ? 8 : 0));
}

template <int kBits, size_t kRows>
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
#pragma GCC unroll 4
  for (size_t part = 0; part < 4; ++part) {
    int8x16_t weights[8];
    for (size_t group = 0; group < 8; ++group) weights[group] = weights_of<kBits>(groups, group, part);
    for (size_t r = 0; r < kRows; ++r) {
      const QuantisedBlock& block = input[r * stride];
      int32x4_t sum = vdupq_n_s32(kBits == 4 ? block.int4_bias : 0);
      for (size_t half = 0; half < 2; ++half) {
        const int8x16_t activations = vld1q_s8(block.values + 16 * half);
        sum = vdotq_laneq_s32(sum, weights[4 * half], activations, 0);
        sum = vdotq_laneq_s32(sum, weights[4 * half + 1], activations, 1);
        sum = vdotq_laneq_s32(sum, weights[4 * half + 2], activations, 2);
        sum = vdotq_laneq_s32(sum, weights[4 * half + 3], activations, 3);
      }
      dots[r].part[part] = vcvtq_f32_s32(sum);
    }
  }
}

}  // namespace
}  // namespace ortgen::kernels
