// Plain C++, for any CPU. It also documents what an instruction set must supply.
#include <cmath>

#include "kernels/simd/common.h"

namespace ortgen::kernels {
namespace {

// Rows of activations per tile: as many as the registers hold.
constexpr size_t kInt4Rows = 1, kInt8Rows = 1, kFloatRows = 1;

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
Floats load(const int8_t* source) {
  return each([=](size_t i) { return source[i]; });
}
void store(Floats a, float* target) {
  for (size_t i = 0; i < kPanel; ++i) target[i] = a.lane[i];
}
void store(Floats a, Half* target) {
  for (size_t i = 0; i < kPanel; ++i) target[i] = to_half(a.lane[i]);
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

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kPortable = make_table("portable");
}
