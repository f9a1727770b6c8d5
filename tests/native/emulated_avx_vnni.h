// AVX-VNNI's two intrinsics lane by lane, so that simd/avx_vnni.cc runs on any CPU with AVX2.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define _mm256_dpbusd_avx_epi32 emulated_dot<uint8_t, int8_t>
#define _mm256_dpwssd_avx_epi32 emulated_dot<int16_t, int16_t>

template <class Left, class Right>
[[gnu::noinline]] static __m256i emulated_dot(__m256i sum, __m256i a, __m256i b) {
  constexpr unsigned kPerLane = 4 / sizeof(Left);
  uint32_t sums[8];
  Left left[8 * kPerLane];
  Right right[8 * kPerLane];
  __builtin_memcpy(sums, &sum, 32);
  __builtin_memcpy(left, &a, 32);
  __builtin_memcpy(right, &b, 32);
  for (unsigned i = 0; i < 8 * kPerLane; ++i) sums[i / kPerLane] += left[i] * right[i];
  __builtin_memcpy(&sum, sums, 32);
  return sum;
}
