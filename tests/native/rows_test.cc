#include <algorithm>
#include <functional>
#include <numeric>

#include "kernel_tests.h"
#include "kernels/half.h"

namespace ortgen::testing {
namespace {

using namespace kernels;

template <class Function>
std::vector<double> tabulate(size_t count, Function function) {
  std::vector<double> values;
  for (size_t i = 0; i < count; ++i) values.push_back(function(i));
  return values;
}

void test_elementwise(const Kernels& kernels, size_t width) {
  const std::pair<Activation, double (*)(double)> activations[] = {
      {Activation::kSilu, [](double x) { return x / (1 + std::exp(-x)); }},
      {Activation::kGelu, [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }},
      {Activation::kGeluTanh,
       [](double x) { return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2; }},
      {Activation::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {Activation::kTanh, [](double x) { return std::tanh(x); }},
      {Activation::kRelu, [](double x) { return std::max(x, 0.0); }}};
  std::vector<float> output(width);
  for (const float spread : {4.0f, 3000.0f}) {
    const std::vector<float> x = random_floats(width, spread), y = random_floats(width);
    for (const auto& entry : activations) {
      kernels.activate(entry.first, x.data(), width, output.data());
      check_close(output, tabulate(width, [&](size_t i) { return entry.second(x[i]); }), 1e-6, "activation");
    }
    kernels.add(x.data(), y.data(), width, output.data());
    check_close(output, tabulate(width, [&](size_t i) { return x[i] + y[i]; }), 0, "add");
    kernels.multiply(x.data(), y.data(), width, output.data());
    check_close(output, tabulate(width, [&](size_t i) { return x[i] * y[i]; }), 0, "multiply");
    kernels.add_scaled(x.data(), y.data(), 0.5f, width, output.data());
    check_close(output, tabulate(width, [&](size_t i) { return x[i] + y[i] / 2; }), 0, "add_scaled");
    const auto swiglu = [&](size_t i) {
      const double gate = std::min(x[i], 0.75f);
      return gate / (1 + std::exp(-1.5 * gate)) * (std::clamp(y[i], -0.75f, 0.75f) + 1.0);
    };
    kernels.swiglu({1.5f, 1, 0.75f}, x.data(), y.data(), width, output.data());
    check_close(output, tabulate(width, swiglu), 1e-6, "swiglu");
  }
}

void test_norm(const Kernels& kernels, size_t width, bool subtract_mean) {
  std::vector<float> x = random_floats(width), output(width);
  for (float& value : x) value += 2;
  const std::vector<float> weight = random_floats(width), bias = random_floats(width);
  const double mean = subtract_mean ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
  double variance = 0;
  for (const float value : x) variance += (value - mean) * (value - mean) / width;
  kernels.normalise({width, weight.data(), subtract_mean ? bias.data() : nullptr, 0.01f, subtract_mean}, x.data(),
                    output.data());
  const auto expected = [&](size_t i) {
    return (x[i] - mean) / std::sqrt(variance + 0.01) * weight[i] + (subtract_mean ? bias[i] : 0);
  };
  check_close(output, tabulate(width, expected), 2e-6, "norm of " + std::to_string(width));
}

void test_logits(const Kernels& kernels, size_t width) {
  std::vector<float> x = random_floats(width, 30), output(width);
  if (width > 2) x[0] = -INFINITY, x.back() = *std::ranges::max_element(x);
  const auto top = std::ranges::max_element(x);
  check(kernels.max_value(x.data(), width) == *top, "max_value");
  check(kernels.argmax(x.data(), width) == static_cast<size_t>(top - x.begin()), "argmax is the first of equals");

  const std::vector<double> expected = tabulate(width, [&](size_t i) { return std::exp((x[i] - *top) * 0.5); });
  const float sum = kernels.exp_shifted(x.data(), width, *top, 0.5f, output.data());
  check_close(output, expected, 3e-7, "exp_shifted");
  check_close({sum}, std::vector{std::accumulate(expected.begin(), expected.end(), 0.0)}, 1e-6, "exp_shifted's sum");
  if (width <= 2) return;
  check(output[0] == 0, "a banned token has no weight");
  x[0] = NAN;
  check(kernels.argmax(x.data(), width) == static_cast<size_t>(top - x.begin()), "argmax passes over NaN");
}

void test_half() {
  bool round_trips = true, ties_to_even = true;
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float value = to_float(Half{bits}), next = to_float(Half{static_cast<uint16_t>(bits + 1)});
    round_trips &= to_half(value).bits == bits && to_half(-value).bits == (bits | 0x8000);
    ties_to_even &= to_half((value + next) / 2).bits == bits + bits % 2;
  }
  check(round_trips && ties_to_even, "float16 conversions");
  check(to_float(Half{0x3c00}) == 1 && to_float(Half{1}) == 0x1p-24f && to_float(to_half(1e9f)) == 65504,
        "float16 values");
}

}  // namespace

void test_rows(const Kernels& kernels) {
  test_half();
  for (const size_t width : {1, 15, 16, 17, 100, 2049}) {
    test_elementwise(kernels, width);
    test_norm(kernels, width, false);
    test_norm(kernels, width, true);
    test_logits(kernels, width);
  }
}

}  // namespace ortgen::testing
