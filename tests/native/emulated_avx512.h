// AVX-512 intrinsics in portable code, so that simd/avx512_vnni.cc runs on any CPU. SIMDe supplies most of them.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

// The few that SIMDe 0.7 lacks, lane by lane or from its 256-bit forms.
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps emulated_cvtph_ps
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#undef _mm512_reduce_add_epi32
#define _mm512_reduce_add_epi32 emulated_reduce_add_epi32
#undef _mm512_shuffle_ps
#define _mm512_shuffle_ps emulated_shuffle_ps
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 emulated_shuffle_f32x4

namespace emulated {

template <class Result, class Half, class Source, class Function>
Result by_halves(Source source, Function function) {
  Half halves[2];
  __builtin_memcpy(halves, &source, sizeof halves);
  const decltype(function(halves[0])) results[2] = {function(halves[0]), function(halves[1])};
  Result result;
  static_assert(sizeof results == sizeof result);
  __builtin_memcpy(&result, results, sizeof result);
  return result;
}

}  // namespace emulated

inline __m512 emulated_cvtph_ps(__m256i a) {
  return emulated::by_halves<__m512, __m128i>(a, [](__m128i half) { return _mm256_cvtph_ps(half); });
}
inline __m512i emulated_cvtepu16_epi32(__m256i a) {
  return emulated::by_halves<__m512i, __m128i>(a, [](__m128i half) { return _mm256_cvtepu16_epi32(half); });
}
inline __m512i emulated_cvtps_epi32(__m512 a) {
  return emulated::by_halves<__m512i, __m256>(a, [](__m256 half) { return _mm256_cvtps_epi32(half); });
}
inline __m512 emulated_cvtepi32_ps(__m512i a) {
  return emulated::by_halves<__m512, __m256i>(a, [](__m256i half) { return _mm256_cvtepi32_ps(half); });
}
inline __m512i emulated_cvtepi8_epi32(__m128i a) {
  return emulated::by_halves<__m512i, int64_t>(
      a, [](int64_t half) { return _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(half)); });
}
inline int emulated_reduce_add_epi32(__m512i a) {
  int lanes[16], sum = 0;
  __builtin_memcpy(lanes, &a, sizeof lanes);
  for (const int lane : lanes) sum += lane;
  return sum;
}
inline __m512 emulated_shuffle_ps(__m512 a, __m512 b, int order) {
  __m512 result;
  for (int i = 0; i < 16; ++i) result[i] = (i % 4 < 2 ? a : b)[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
  return result;
}
inline __m512 emulated_shuffle_f32x4(__m512 a, __m512 b, int order) {
  __m512 result;
  for (int i = 0; i < 16; ++i) result[i] = (i < 8 ? a : b)[(order >> i / 4 * 2 & 3) * 4 + i % 4];
  return result;
}
