// Plain C++, for any CPU. It also documents what an instruction set must supply.
#include <cmath>

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

// The rows of a tile, as many as the registers hold: in a quantised product of few rows, in one of many, and in a float
// product. With many rows a tile is kWidePanels wide.
constexpr size_t kNarrowRows = 1, kWideRows = 1, kFloatRows = 1, kWidePanels = 1;

struct Floats {
  float lane[kPanel];
};

template <class Lane>
Floats each(Lane lane) {
  Floats result;
  for (size_t i = 0; i < kPanel; ++i) result.lane[i] = lane(i);
  return result;
}

Floats splat(float value) {
  return each([=](size_t) { return value; });
}
Floats load(const float* source) {
  return each([=](size_t i) { return source[i]; });
}
Floats load(const Half* source) {
  return each([=](size_t i) { return to_float(source[i]); });
}
Floats load(const BrainFloat* source) {
  return each([=](size_t i) { return to_float(source[i]); });
}
Floats load(const int8_t* source) {
  return each([=](size_t i) { return source[i]; });
}
void store(Floats a, float* target) {
  for (size_t i = 0; i < kPanel; ++i) target[i] = a.lane[i];
}

Floats operator+(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] + b.lane[i]; });
}
Floats operator-(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] - b.lane[i]; });
}
Floats operator*(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] * b.lane[i]; });
}
Floats operator/(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] / b.lane[i]; });
}
Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
// Both give b if either is NaN.
Floats max(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]; });
}
Floats min(Floats a, Floats b) {
  return each([&](size_t i) { return a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]; });
}
Floats zero_where_less(Floats a, Floats b, Floats value) {
  return each([&](size_t i) { return a.lane[i] < b.lane[i] ? 0 : value.lane[i]; });
}
Floats low_bits_as_exponent(Floats a) {
  return each([&](size_t i) { return std::bit_cast<float>(std::bit_cast<uint32_t>(a.lane[i]) << 23); });
}

// Adds the upper half onto the lower, until one lane is left.
float sum_lanes(Floats a) {
  for (size_t half = kPanel / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; ++i) a.lane[i] += a.lane[i + half];
  return a.lane[0];
}
float max_lanes(Floats a) {
  for (size_t i = 1; i < kPanel; ++i) a.lane[0] = a.lane[i] > a.lane[0] ? a.lane[i] : a.lane[0];
  return a.lane[0];
}

// Rounds 32 values in [-127, 127] to nearest even, and returns their sum.
int32_t round_to_bytes(Floats low, Floats high, int8_t* bytes) {
  int32_t sum = 0;
  for (size_t i = 0; i < kBlock; ++i)
    sum += bytes[i] = static_cast<int8_t>(std::lrint(i < kPanel ? low.lane[i] : high.lane[i - kPanel]));
  return sum;
}

// Rounds values in [-32767, 32767] to nearest even.
void round_to_words(Floats a, int16_t* words) {
  for (size_t i = 0; i < kPanel; ++i) words[i] = static_cast<int16_t>(std::lrint(a.lane[i]));
}

// Sums wrap around: those of a page's unused slots may be anything.
struct Ints {
  uint32_t lane[kPanel];
};
struct Pairs {
  int16_t lane[kPanel][2];
};

Floats to_floats(Ints a) {
  return each([&](size_t i) { return static_cast<float>(static_cast<int32_t>(a.lane[i])); });
}
template <class Integer>
Pairs load_pairs(const Integer* source) {
  Pairs pairs;
  for (size_t i = 0; i < 2 * kPanel; ++i) pairs.lane[i / 2][i % 2] = source[i];
  return pairs;
}
// `factors` holds two 16-bit numbers, one for each of a pair.
Ints add_products(Ints sum, Pairs pairs, int32_t factors) {
  for (size_t i = 0; i < kPanel; ++i)
    for (size_t j = 0; j < 2; ++j) sum.lane[i] += pairs.lane[i][j] * static_cast<int16_t>(factors >> 16 * j);
  return sum;
}

// The products of one record's weights (see matrix.h), centred on 0, with input[r * stride] for each row r.
template <int kBits, size_t kRows>
void dot(const std::byte* groups, const QuantisedBlock* input, size_t stride, Floats (&dots)[kRows]) {
  for (size_t r = 0; r < kRows; ++r) {
    dots[r] = each([&](size_t lane) {
      int32_t sum = 0;
      for (size_t i = 0; i < kBlock; ++i) {
        const auto byte = static_cast<int8_t>(groups[i / 4 % kBits * 64 + lane * 4 + i % 4]);
        sum += (kBits == 8 ? byte : (byte >> (i / 16 * 4) & 15) - 8) * input[r * stride].values[i];
      }
      return static_cast<float>(sum);
    });
  }
}

// One record's weights, in whatever form is quickest to multiply by many rows.
template <int kBits>
struct Unpacked {
  const std::byte* groups;
};

template <int kBits>
void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  unpacked.groups = groups;
}

// As `dot`, for kWidePanels records side by side.
template <int kBits>
void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
              Floats (&dots)[kWideRows][kWidePanels]) {
  dot<kBits>(weights->groups, input, stride, dots[0]);
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kPortable = make_table("portable");
}
