// AVX2 with the dot-product (VNNI) instructions on 256 bits.
#include "kernels/simd/avx2_vectors.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kNarrowRows = 4, kWideRows = 6, kFloatRows = 6, kWidePanels = 1;

ORTGEN_INLINE Ints add_products(Ints sum, Pairs pairs, int32_t factors) {
  const __m256i both = _mm256_set1_epi32(factors);
  return {_mm256_dpwssd_avx_epi32(sum.half[0], pairs.half[0], both),
          _mm256_dpwssd_avx_epi32(sum.half[1], pairs.half[1], both)};
}

// The instruction takes unsigned weights; the sums start from what takes their offset away again.
template <int kBits, size_t kRows, class Weights>
ORTGEN_INLINE void dot_unsigned(Weights weights_of, const QuantisedBlock* input, size_t stride, Floats* dots) {
  Ints sums[kRows];
  for (size_t r = 0; r < kRows; ++r)
    sums[r].half[0] = sums[r].half[1] = _mm256_set1_epi32(bias_of<kBits>(input[r * stride]));
#pragma GCC unroll 8
  for (size_t group = 0; group < 8; ++group) {
    const __m256i weights[2] = {weights_of(group, 0), weights_of(group, 1)};
    for (size_t r = 0; r < kRows; ++r) {
      const __m256i activations = _mm256_set1_epi32(group_of(input[r * stride], group));
      for (size_t half = 0; half < 2; ++half)
        sums[r].half[half] = _mm256_dpbusd_avx_epi32(sums[r].half[half], weights[half], activations);
    }
  }
  for (size_t r = 0; r < kRows; ++r) dots[r] = to_floats(sums[r]);
}

template <int kBits, size_t kRows>
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  dot_unsigned<kBits, kRows>([=](size_t group, size_t half) { return unsigned_weights<kBits>(groups, group, half); },
                             input, stride, dots);
}

template <int kBits>
struct Unpacked {
  __m256i groups[8][2];
};

template <int kBits>
ORTGEN_INLINE void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  for (size_t group = 0; group < 8; ++group)
    for (size_t half = 0; half < 2; ++half) unpacked.groups[group][half] = unsigned_weights<kBits>(groups, group, half);
}

template <int kBits>
ORTGEN_INLINE void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
                            Floats (&dots)[kWideRows][kWidePanels]) {
  Floats rows[kWideRows];
  dot_unsigned<kBits, kWideRows>([=](size_t group, size_t half) { return weights->groups[group][half]; }, input, stride,
                                 rows);
  for (size_t r = 0; r < kWideRows; ++r) dots[r][0] = rows[r];
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kAvxVnni = make_table("avx_vnni");
}
