// AVX2 with FMA and F16C.
#include "kernels/simd/avx2_vectors.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kNarrowRows = 4, kWideRows = 4, kFloatRows = 6, kWidePanels = 1;

// Makes the compiler finish a running sum here. Left alone it reorders the additions into a tree, and spills.
ORTGEN_INLINE __m256i settled(__m256i sum) {
  asm volatile("" : "+x"(sum));
  return sum;
}

ORTGEN_INLINE Ints add_products(Ints sum, Pairs pairs, int32_t factors) {
  const __m256i both = _mm256_set1_epi32(factors);
  return {settled(_mm256_add_epi32(sum.half[0], _mm256_madd_epi16(pairs.half[0], both))),
          settled(_mm256_add_epi32(sum.half[1], _mm256_madd_epi16(pairs.half[1], both)))};
}

// dots += weight * (nibbles(group, half) . input). A 16-bit lane sums 16 products of at most 15 * 127, so a whole block
// needs only one widening.
template <size_t kRows, class Nibbles>
ORTGEN_INLINE void add_nibbles(Nibbles nibbles, int16_t weight, const QuantisedBlock* input, size_t stride,
                               Ints (&dots)[kRows]) {
  __m256i sums[kRows][2];
#pragma GCC unroll 8
  for (size_t turn = 0; turn < 8; ++turn) {
    const size_t group = turn / 2 + turn % 2 * 4;  // Those that share bytes come together.
    const __m256i weights[2] = {nibbles(group, 0), nibbles(group, 1)};
    for (size_t r = 0; r < kRows; ++r) {
      const __m256i activations = _mm256_set1_epi32(group_of(input[r * stride], group));
      for (size_t half = 0; half < 2; ++half) {
        const __m256i products = _mm256_maddubs_epi16(weights[half], activations);
        sums[r][half] = settled(turn ? _mm256_add_epi16(sums[r][half], products) : products);
      }
    }
  }
  for (size_t r = 0; r < kRows; ++r)
    for (size_t half = 0; half < 2; ++half)
      dots[r].half[half] =
          _mm256_add_epi32(_mm256_madd_epi16(sums[r][half], _mm256_set1_epi16(weight)), dots[r].half[half]);
}

template <int kBits>
ORTGEN_INLINE Floats centred(Ints dots, const QuantisedBlock& block) {
  const __m256i bias = _mm256_set1_epi32(bias_of<kBits>(block));
  return to_floats({_mm256_add_epi32(dots.half[0], bias), _mm256_add_epi32(dots.half[1], bias)});
}

template <int kBits, size_t kRows>
  requires(kBits == 4)
ORTGEN_INLINE void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  Ints sums[kRows] = {};
  add_nibbles([=](size_t group, size_t half) { return unsigned_weights<4>(groups, group, half); }, 1, input, stride,
              sums);
  for (size_t r = 0; r < kRows; ++r) dots[r] = centred<4>(sums[r], input[r * stride]);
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

// An int8 weight becomes two nibbles. That takes two multiplies where moving its sign takes three.
template <int kBits>
struct Unpacked {
  __m256i nibbles[kBits / 4][8][2];
};

template <int kBits>
ORTGEN_INLINE void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  const __m256i nibble = _mm256_set1_epi8(15);
  for (size_t group = 0; group < 8; ++group) {
    for (size_t half = 0; half < 2; ++half) {
      const __m256i weights = unsigned_weights<kBits>(groups, group, half);
      unpacked.nibbles[0][group][half] = _mm256_and_si256(weights, nibble);
      if constexpr (kBits == 8)
        unpacked.nibbles[1][group][half] = _mm256_and_si256(_mm256_srli_epi16(weights, 4), nibble);
    }
  }
}

template <int kBits>
ORTGEN_INLINE void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
                            Floats (&dots)[kWideRows][kWidePanels]) {
  Ints sums[kWideRows] = {};
#pragma GCC unroll 2
  for (int place = 0; place < kBits / 4; ++place) {
    asm volatile("" ::: "memory");  // Or the activations are kept from the first place, on the stack.
    add_nibbles([=](size_t group, size_t half) { return weights->nibbles[place][group][half]; }, place ? 16 : 1, input,
                stride, sums);
  }
  for (size_t r = 0; r < kWideRows; ++r) dots[r][0] = centred<kBits>(sums[r], input[r * stride]);
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kAvx2 = make_table("avx2");
}
