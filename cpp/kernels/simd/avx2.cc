// AVX2 with FMA and F16C.
#include <immintrin.h>

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kInt4Rows = 4, kInt8Rows = 4, kFloatRows = 6;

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
ORTGEN_INLINE Floats load(const int8_t* source) {
  return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(source))),
          _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(source + 8)))};
}
ORTGEN_INLINE void store(Floats a, float* target) {
  _mm256_storeu_ps(target, a.low);
  _mm256_storeu_ps(target + 8, a.high);
}
ORTGEN_INLINE void store(Floats a, Half* target) {
  auto* halves = reinterpret_cast<__m128i*>(target);
  _mm_storeu_si128(halves, _mm256_cvtps_ph(a.low, _MM_FROUND_TO_NEAREST_INT));
  _mm_storeu_si128(halves + 1, _mm256_cvtps_ph(a.high, _MM_FROUND_TO_NEAREST_INT));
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

// Makes the compiler finish a running sum here. Left alone it reorders the additions into a tree, and spills.
ORTGEN_INLINE __m256i settled(__m256i sum) {
  asm volatile("" : "+x"(sum));
  return sum;
}

// A 16-bit lane sums 16 products of at most 15 * 127, so a whole block needs only one widening.
template <int kBits, size_t kRows>
  requires(kBits == 4)
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  const __m256i nibble = _mm256_set1_epi8(15), ones = _mm256_set1_epi16(1);
  __m256i sums[kRows][2];
#pragma GCC unroll 8
  for (size_t turn = 0; turn < 8; ++turn) {
    const size_t group = turn / 2 + turn % 2 * 4;
    __m256i weights[2];
    for (size_t half = 0; half < 2; ++half) {
      const __m256i both = load_bytes(groups + turn / 2 * 64 + half * 32);
      weights[half] = _mm256_and_si256(turn % 2 ? _mm256_srli_epi16(both, 4) : both, nibble);
    }
    for (size_t r = 0; r < kRows; ++r) {
      const __m256i activations = _mm256_set1_epi32(group_of(input[r * stride], group));
      for (size_t half = 0; half < 2; ++half) {
        const __m256i products = _mm256_maddubs_epi16(weights[half], activations);
        sums[r][half] = settled(turn ? _mm256_add_epi16(sums[r][half], products) : products);
      }
    }
  }
  for (size_t r = 0; r < kRows; ++r) {
    const __m256i bias = _mm256_set1_epi32(input[r * stride].int4_bias);
    dots[r] = {_mm256_cvtepi32_ps(_mm256_add_epi32(_mm256_madd_epi16(sums[r][0], ones), bias)),
               _mm256_cvtepi32_ps(_mm256_add_epi32(_mm256_madd_epi16(sums[r][1], ones), bias))};
  }
}

// The weight's sign moves to the activation: two products of at most 128 * 127 do not saturate.
template <int kBits, size_t kRows>
  requires(kBits == 8)
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  const __m256i ones = _mm256_set1_epi16(1);
  __m256i sums[kRows][2];
#pragma GCC unroll 8
  for (size_t group = 0; group < 8; ++group) {
    const __m256i weights[2] = {load_bytes(groups + group * 64), load_bytes(groups + group * 64 + 32)};
    const __m256i magnitudes[2] = {_mm256_abs_epi8(weights[0]), _mm256_abs_epi8(weights[1])};
    for (size_t r = 0; r < kRows; ++r) {
      const __m256i activations = _mm256_set1_epi32(group_of(input[r * stride], group));
      for (size_t half = 0; half < 2; ++half) {
        const __m256i pairs = _mm256_maddubs_epi16(magnitudes[half], _mm256_sign_epi8(activations, weights[half]));
        const __m256i products = _mm256_madd_epi16(pairs, ones);
        sums[r][half] = settled(group ? _mm256_add_epi32(sums[r][half], products) : products);
      }
    }
  }
  for (size_t r = 0; r < kRows; ++r) dots[r] = {_mm256_cvtepi32_ps(sums[r][0]), _mm256_cvtepi32_ps(sums[r][1])};
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kAvx2 = make_table("avx2");
}
