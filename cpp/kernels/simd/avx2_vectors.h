// The vectors of AVX2 with FMA and F16C, with or without dot-product instructions.
#pragma once

#include <immintrin.h>

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

struct Floats {
  __m256 low, high;
};

ORTGEN_INLINE __m256i load_bytes(const void* source) { return _mm256_loadu_si256(static_cast<const __m256i*>(source)); }

ORTGEN_INLINE Floats splat(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
ORTGEN_INLINE Floats load(const float* source) { return {_mm256_loadu_ps(source), _mm256_loadu_ps(source + 8)}; }
ORTGEN_INLINE Floats load(const Half* source) {
  const auto* halves = reinterpret_cast<const __m128i*>(source);
  return {_mm256_cvtph_ps(_mm_loadu_si128(halves)), _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
}
ORTGEN_INLINE Floats load(const BrainFloat* source) {
  const auto* halves = reinterpret_cast<const __m128i*>(source);
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)), 16)),
          _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves + 1)), 16))};
}
ORTGEN_INLINE Floats load(const int8_t* source) {
  return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(source))),
          _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(source + 8)))};
}
ORTGEN_INLINE void store(Floats a, float* target) {
  _mm256_storeu_ps(target, a.low);
  _mm256_storeu_ps(target + 8, a.high);
}

ORTGEN_INLINE Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
ORTGEN_INLINE Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
ORTGEN_INLINE Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
ORTGEN_INLINE Floats operator/(Floats a, Floats b) { return {a.low / b.low, a.high / b.high}; }
ORTGEN_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
ORTGEN_INLINE Floats max(Floats a, Floats b) { return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)}; }
ORTGEN_INLINE Floats min(Floats a, Floats b) { return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)}; }
ORTGEN_INLINE Floats zero_where_less(Floats a, Floats b, Floats value) {
  return {_mm256_andnot_ps(_mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ), value.low),
          _mm256_andnot_ps(_mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ), value.high)};
}
ORTGEN_INLINE Floats low_bits_as_exponent(Floats a) {
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.low), 23)),
          _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.high), 23))};
}

ORTGEN_INLINE float sum_lanes(Floats a) {
  const __m256 eight = a.low + a.high;
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}
ORTGEN_INLINE float max_lanes(Floats a) {
  const __m256 eight = _mm256_max_ps(a.low, a.high);
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

ORTGEN_INLINE int32_t round_to_bytes(Floats low, Floats high, int8_t* bytes) {
  const __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(low.low), _mm256_cvtps_epi32(low.high));
  const __m256i second = _mm256_packs_epi32(_mm256_cvtps_epi32(high.low), _mm256_cvtps_epi32(high.high));
  // Packing works within 128-bit halves; this puts the groups of four back in order.
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes),
                      _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order));
  const __m256i eight = _mm256_madd_epi16(_mm256_add_epi16(first, second), _mm256_set1_epi16(1));
  const __m128i four = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
  const __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
  return _mm_cvtsi128_si32(two) + _mm_extract_epi32(two, 1);
}

ORTGEN_INLINE void round_to_words(Floats a, int16_t* words) {
  const __m256i packed = _mm256_packs_epi32(_mm256_cvtps_epi32(a.low), _mm256_cvtps_epi32(a.high));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(words), _mm256_permute4x64_epi64(packed, 0b11011000));
}

struct Ints {
  __m256i half[2];
};
using Pairs = Ints;

ORTGEN_INLINE Floats to_floats(Ints a) { return {_mm256_cvtepi32_ps(a.half[0]), _mm256_cvtepi32_ps(a.half[1])}; }
ORTGEN_INLINE Pairs load_pairs(const int16_t* source) { return {load_bytes(source), load_bytes(source + 16)}; }
ORTGEN_INLINE Pairs load_pairs(const int8_t* source) {
  const auto* halves = reinterpret_cast<const __m128i*>(source);
  return {_mm256_cvtepi8_epi16(_mm_loadu_si128(halves)), _mm256_cvtepi8_epi16(_mm_loadu_si128(halves + 1))};
}

// Eight outputs' weights in one group, unsigned.
template <int kBits>
ORTGEN_INLINE __m256i unsigned_weights(const std::byte* groups, size_t group, size_t half) {
  const __m256i bytes = load_bytes(groups + group % kBits * 64 + half * 32);
  if constexpr (kBits == 8) return _mm256_xor_si256(bytes, _mm256_set1_epi8(-128));
  return _mm256_and_si256(group < 4 ? bytes : _mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(15));
}

}  // namespace
}  // namespace ortgen::kernels
