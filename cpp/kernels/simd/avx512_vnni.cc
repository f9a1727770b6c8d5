// AVX-512 with the byte and dot-product (VNNI) extensions.
#ifndef ORTGEN_EMULATED_INTRINSICS  // The tests supply the intrinsics, to run this file on any CPU.
#include <immintrin.h>
#endif

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kNarrowRows = 8, kWideRows = 6, kFloatRows = 8, kWidePanels = 2;

struct Floats {
  __m512 all;
};

ORTGEN_INLINE Floats splat(float value) { return {_mm512_set1_ps(value)}; }
ORTGEN_INLINE Floats load(const float* source) { return {_mm512_loadu_ps(source)}; }
ORTGEN_INLINE Floats load(const Half* source) {
  return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)))};
}
ORTGEN_INLINE Floats load(const BrainFloat* source) {
  const __m512i widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
  return {_mm512_castsi512_ps(_mm512_slli_epi32(widened, 16))};
}
ORTGEN_INLINE Floats load(const int8_t* source) {
  return {_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source))))};
}
ORTGEN_INLINE void store(Floats a, float* target) { _mm512_storeu_ps(target, a.all); }

ORTGEN_INLINE Floats operator+(Floats a, Floats b) { return {_mm512_add_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats operator-(Floats a, Floats b) { return {_mm512_sub_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats operator*(Floats a, Floats b) { return {_mm512_mul_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats operator/(Floats a, Floats b) { return {_mm512_div_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats fma(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.all, b.all, c.all)}; }
ORTGEN_INLINE Floats max(Floats a, Floats b) { return {_mm512_max_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats min(Floats a, Floats b) { return {_mm512_min_ps(a.all, b.all)}; }
ORTGEN_INLINE Floats zero_where_less(Floats a, Floats b, Floats value) {
  return {_mm512_mask_mov_ps(value.all, _mm512_cmp_ps_mask(a.all, b.all, _CMP_LT_OQ), _mm512_setzero_ps())};
}
ORTGEN_INLINE Floats low_bits_as_exponent(Floats a) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a.all), 23))};
}

template <class Combine>
ORTGEN_INLINE float fold_lanes(Floats a, Combine combine) {
  a = combine(a, Floats{_mm512_shuffle_f32x4(a.all, a.all, 0b01001110)});
  a = combine(a, Floats{_mm512_shuffle_f32x4(a.all, a.all, 0b10110001)});
  a = combine(a, Floats{_mm512_shuffle_ps(a.all, a.all, 0b01001110)});
  a = combine(a, Floats{_mm512_shuffle_ps(a.all, a.all, 0b10110001)});
  return _mm_cvtss_f32(_mm512_castps512_ps128(a.all));
}
ORTGEN_INLINE float sum_lanes(Floats a) {
  return fold_lanes(a, [](Floats x, Floats y) { return x + y; });
}
ORTGEN_INLINE float max_lanes(Floats a) {
  return fold_lanes(a, [](Floats x, Floats y) { return max(x, y); });
}

ORTGEN_INLINE int32_t round_to_bytes(Floats low, Floats high, int8_t* bytes) {
  const __m512i first = _mm512_cvtps_epi32(low.all), second = _mm512_cvtps_epi32(high.all);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes), _mm512_cvtsepi32_epi8(first));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes + kPanel), _mm512_cvtsepi32_epi8(second));
  return _mm512_reduce_add_epi32(_mm512_add_epi32(first, second));
}

ORTGEN_INLINE void round_to_words(Floats a, int16_t* words) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(words), _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(a.all)));
}

// A running sum has the instructions' own type. As an __m512i, GCC copies it before and after every addition.
using Lanes = int32_t __attribute__((vector_size(64)));
struct Ints {
  Lanes all;
};
struct Pairs {
  __m512i all;
};

ORTGEN_INLINE Floats to_floats(Ints a) { return {__builtin_convertvector(a.all, __m512)}; }
ORTGEN_INLINE Pairs load_pairs(const int16_t* source) { return {_mm512_loadu_si512(source)}; }
ORTGEN_INLINE Pairs load_pairs(const int8_t* source) {
  return {_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)))};
}
ORTGEN_INLINE Ints add_products(Ints sum, Pairs pairs, int32_t factors) {
  return {Lanes(_mm512_dpwssd_epi32(__m512i(sum.all), pairs.all, _mm512_set1_epi32(factors)))};
}

template <int kBits>
ORTGEN_INLINE __m512i unsigned_weights(const std::byte* groups, size_t group) {
  const __m512i bytes = _mm512_loadu_si512(groups + group % kBits * 64);
  if constexpr (kBits == 8) return _mm512_xor_si512(bytes, _mm512_set1_epi8(-128));
  return _mm512_and_si512(group < 4 ? bytes : _mm512_srli_epi32(bytes, 4), _mm512_set1_epi8(15));
}

// The instruction takes unsigned weights; the sums start from what takes their offset away again.
template <int kBits, size_t kRows, size_t kPanels, class Weights>
ORTGEN_INLINE void dot_unsigned(Weights weights_of, const QuantisedBlock* input, size_t stride,
                                Floats (&dots)[kRows][kPanels]) {
  Lanes sums[kRows][kPanels];
  for (size_t r = 0; r < kRows; ++r)
    for (Lanes& sum : sums[r]) sum = Lanes(_mm512_set1_epi32(bias_of<kBits>(input[r * stride])));
#pragma GCC unroll 8
  for (size_t group = 0; group < 8; ++group) {
    __m512i weights[kPanels];
    for (size_t p = 0; p < kPanels; ++p) weights[p] = weights_of(group, p);
    for (size_t r = 0; r < kRows; ++r) {
      const __m512i activations = _mm512_set1_epi32(group_of(input[r * stride], group));
      for (size_t p = 0; p < kPanels; ++p)
        sums[r][p] = Lanes(_mm512_dpbusd_epi32(__m512i(sums[r][p]), weights[p], activations));
    }
  }
  for (size_t r = 0; r < kRows; ++r)
    for (size_t p = 0; p < kPanels; ++p) dots[r][p] = to_floats({sums[r][p]});
}

template <int kBits, size_t kRows>
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  Floats column[kRows][1];
  dot_unsigned<kBits>([=](size_t group, size_t) { return unsigned_weights<kBits>(groups, group); }, input, stride,
                      column);
  for (size_t r = 0; r < kRows; ++r) dots[r] = column[r][0];
}

template <int kBits>
struct Unpacked {
  __m512i groups[8];
};

template <int kBits>
ORTGEN_INLINE void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  for (size_t group = 0; group < 8; ++group) unpacked.groups[group] = unsigned_weights<kBits>(groups, group);
}

template <int kBits>
ORTGEN_INLINE void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
                            Floats (&dots)[kWideRows][kWidePanels]) {
  dot_unsigned<kBits>([=](size_t group, size_t panel) { return weights[panel].groups[group]; }, input, stride, dots);
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kAvx512Vnni = make_table("avx512_vnni");
}
