// Functions of a vector of 16 floats. See table.h for how this folder is compiled.
#pragma once

namespace ortgen::kernels {
namespace {

constexpr float kInfinity = __builtin_inff();

ORTGEN_INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
ORTGEN_INLINE size_t larger(size_t a, size_t b) { return a > b ? a : b; }

// `count` may exceed 16. Lanes past it read as `fill`.
ORTGEN_INLINE Floats load_up_to(const float* source, size_t count, float fill = 0) {
  if (count >= kPanel) [[likely]]
    return load(source);
  float lanes[kPanel];
  store(splat(fill), lanes);
  __builtin_memcpy(lanes, source, count * sizeof(float));
  return load(lanes);
}

ORTGEN_INLINE void store_up_to(Floats value, float* target, size_t count) {
  if (count >= kPanel) [[likely]]
    return store(value, target);
  float lanes[kPanel];
  store(value, lanes);
  __builtin_memcpy(target, lanes, count * sizeof(float));
}

ORTGEN_INLINE float first_lane(Floats a) {
  float lanes[kPanel];
  store(a, lanes);
  return lanes[0];
}

ORTGEN_INLINE Floats abs(Floats x) { return max(x, splat(0) - x); }

// exp(x) = 2^n * exp(r), |r| <= ln(2) / 2, by Taylor's series: within 3e-7 of the true value. 0 below -87.
ORTGEN_INLINE Floats exp(Floats x) {
  const Floats bounded = min(splat(88), max(splat(-87), x));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const Floats shifted = fma(bounded, splat(1.44269504f), splat(0x1.8p23f + 127));
  const Floats n = shifted - splat(0x1.8p23f + 127);
  const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), bounded));
  Floats series = fma(splat(1.0f / 720), r, splat(1.0f / 120));
  series = fma(series, r, splat(1.0f / 24));
  series = fma(series, r, splat(1.0f / 6));
  series = fma(series, r, splat(0.5f));
  series = fma(series, r, splat(1));
  series = fma(series, r, splat(1));
  return zero_where_less(x, splat(-87), series * low_bits_as_exponent(shifted));
}

// exp(x) for x <= 0, as 2^n * 2^r, by a minimax polynomial: within 5e-6, which is enough before rounding to 16 bits.
// Meaningless below -87.
ORTGEN_INLINE Floats rough_exp(Floats x) {
  const Floats shifted = fma(x, splat(1.44269504f), splat(0x1.8p23f + 127));
  const Floats r = fma(x, splat(1.44269504f), splat(0x1.8p23f + 127) - shifted);
  Floats series = fma(splat(0.00958285345f), r, splat(0.0559064276f));
  series = fma(series, r, splat(0.240240986f));
  series = fma(series, r, splat(0.693124193f));
  return fma(series, r, splat(1)) * low_bits_as_exponent(shifted);
}

ORTGEN_INLINE Floats logistic_of(Floats numerator, Floats x) { return numerator / (splat(1) + exp(splat(0) - x)); }

ORTGEN_INLINE Floats tanh(Floats x) { return logistic_of(splat(2), x + x) - splat(1); }

// x * P(N(0, 1) < x) = max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2, with erfc by Abramowitz and Stegun's 7.1.26.
ORTGEN_INLINE Floats gelu(Floats x) {
  const Floats z = abs(x) * splat(0.70710678f);
  const Floats t = splat(1) / fma(z, splat(0.3275911f), splat(1));
  Floats series = fma(splat(1.061405429f), t, splat(-1.453152027f));
  series = fma(series, t, splat(1.421413741f));
  series = fma(series, t, splat(-0.284496736f));
  series = fma(series, t, splat(0.254829592f));
  return max(splat(0), x) - abs(x) * splat(0.5f) * series * t * exp(splat(0) - z * z);
}

ORTGEN_INLINE Floats apply(Activation activation, Floats x) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kSilu:
      return logistic_of(x, x);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kGeluTanh:  // (1 + tanh(u)) / 2 is the logistic function of 2u.
      return logistic_of(x, x * fma(x * x, splat(2 * 0.79788456f * 0.044715f), splat(2 * 0.79788456f)));
    case Activation::kSigmoid:
      return logistic_of(splat(1), x);
    case Activation::kTanh:
      return tanh(x);
    case Activation::kRelu:
      return max(splat(0), x);
  }
  return x;
}

// Prefetches are spread through a loop, one a turn: the processor drops most of a burst.
struct Prefetch {
  const std::byte* from;
  size_t stride;
};

// The right operand of a tile: for each k, some vectors. The strides count elements.
template <class Element>
struct Columns {
  const Element* first;
  size_t stride;         // From one k to the next.
  size_t column_stride;  // From one vector to the next.
};

// sums[r][c] += left[r][k] * right[k][c], for k in order. Both float products and attention are made of it.
template <size_t kRows, size_t kColumns, class Element>
ORTGEN_INLINE void accumulate(Floats (&sums)[kRows][kColumns], const float* left, size_t left_stride,
                              Columns<Element> right, size_t depth, Prefetch prefetch) {
#pragma GCC unroll 2
  for (size_t k = 0; k < depth; ++k, right.first += right.stride) {
    Floats columns[kColumns];
    for (size_t c = 0; c < kColumns; ++c) columns[c] = load(right.first + c * right.column_stride);
    __builtin_prefetch(prefetch.from + k * prefetch.stride);
    for (size_t r = 0; r < kRows; ++r) {
      const Floats factor = splat(left[r * left_stride + k]);
      for (size_t c = 0; c < kColumns; ++c) sums[r][c] = fma(factor, columns[c], sums[r][c]);
    }
  }
}

// The same in integers, where each k is a pair of numbers.
template <size_t kRows, size_t kColumns, class Element>
ORTGEN_INLINE void accumulate(Ints (&sums)[kRows][kColumns], const int16_t* left, size_t left_stride,
                              Columns<Element> right, size_t depth, Prefetch prefetch) {
  for (size_t k = 0; k < depth; ++k, right.first += right.stride) {
    Pairs columns[kColumns];
    for (size_t c = 0; c < kColumns; ++c) columns[c] = load_pairs(right.first + c * right.column_stride);
    // Two lines, as a turn may use that much.
    __builtin_prefetch(prefetch.from + k * prefetch.stride);
    __builtin_prefetch(prefetch.from + k * prefetch.stride + prefetch.stride / 2);
    for (size_t r = 0; r < kRows; ++r) {
      const int32_t factors = word_at(left + r * left_stride + 2 * k);
      for (size_t c = 0; c < kColumns; ++c) sums[r][c] = add_products(sums[r][c], columns[c], factors);
    }
  }
}

// Calls body.operator()<count>(), for a count from 1 to kMost.
template <size_t kMost, class Body>
ORTGEN_INLINE void with_constant(size_t count, Body&& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

}  // namespace
}  // namespace ortgen::kernels
