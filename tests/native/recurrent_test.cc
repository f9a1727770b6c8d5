#include "kernel_tests.h"
#include "kernels/recurrence.h"

namespace ortgen::testing {
namespace {

using namespace kernels;

void test_convolution(const Kernels& kernels, size_t channels, size_t taps, bool biased) {
  const std::vector<float> weights = random_floats(taps * channels), bias = random_floats(channels);
  const std::vector<float> history = random_floats(taps * channels, 3);
  std::vector<const float*> inputs;
  for (size_t tap = 0; tap < taps; ++tap) inputs.push_back(&history[tap * channels]);
  const ConvolutionArgs args{channels, taps, weights.data(), biased ? bias.data() : nullptr,
                             biased ? Activation::kSilu : Activation::kNone};
  std::vector<float> output(channels);
  kernels.convolve(args, inputs.data(), {channels / 3, channels}, output.data());
  kernels.convolve(args, inputs.data(), {0, channels / 3}, output.data());

  std::vector<double> expected;
  for (size_t i = 0; i < channels; ++i) {
    double sum = biased ? bias[i] : 0;
    for (size_t tap = 0; tap < taps; ++tap) sum += double{inputs[tap][i]} * weights[tap * channels + i];
    expected.push_back(biased ? sum / (1 + std::exp(-sum)) : sum);
  }
  check_close(output, expected, 2e-6, "convolution");
}

struct DeltaCase {
  static constexpr size_t kRows = 23;

  size_t key_size, columns;
  std::vector<float> queries = random_floats(kRows * key_size);
  std::vector<float> keys = random_floats(kRows * key_size, 1 / std::sqrt(static_cast<float>(key_size)));
  std::vector<float> values = random_floats(kRows * columns);
  std::vector<float> factors = fractions(), betas = fractions();
  std::vector<float> start = random_floats(key_size * kPanel);

  static std::vector<float> fractions() {
    std::vector<float> values = random_floats(kRows);
    for (float& value : values) value = 1 - value * value;
    return values;
  }

  DeltaArgs args(std::vector<float>& output) const {
    output.assign(kRows * columns, 0);
    return {key_size,
            columns,
            {queries.data(), key_size},
            {keys.data(), key_size},
            {values.data(), columns},
            {factors.data(), 1},
            {betas.data(), 1},
            0.5f,
            output.data(),
            columns,
            start.data()};
  }

  std::vector<double> expected() const {
    std::vector<double> state(start.begin(), start.end()), output(kRows * columns);
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        double error = values[row * columns + column];
        for (size_t i = 0; i < key_size; ++i)
          error -= keys[row * key_size + i] * (state[i * kPanel + column] *= factors[row]);
        for (size_t i = 0; i < key_size; ++i) {
          state[i * kPanel + column] += keys[row * key_size + i] * error * betas[row];
          output[row * columns + column] += 0.5 * queries[row * key_size + i] * state[i * kPanel + column];
        }
      }
    }
    return output;
  }
};

void test_delta_rule(const Kernels& kernels, const DeltaCase& given) {
  std::vector<float> output, state(given.start.size()), corrections(given.kRows * kPanel);
  kernels.run_delta(given.args(output), {0, given.kRows}, given.start.data(), state.data(), corrections.data());
  check_close(output, given.expected(), 1e-5, "delta rule");

  std::vector<float> stepped_output, stepped = given.start, replayed = given.start;
  const DeltaArgs args = given.args(stepped_output);
  for (size_t row = 0; row < given.kRows; ++row) {
    kernels.run_delta(args, {row, row + 1}, stepped.data(), stepped.data(), nullptr);
    kernels.replay_delta({given.factors[row], &given.keys[row * given.key_size], &corrections[row * kPanel]},
                         given.key_size, replayed.data(), replayed.data());
  }
  check(stepped_output == output && stepped == state, "the delta rule gives the same bits a row at a time");
  check(replayed == state, "a replay gives the same bits");
}

}  // namespace

void test_recurrent(const Kernels& kernels) {
  for (const size_t channels : {1, 16, 67}) {
    for (const size_t taps : {2, 4}) test_convolution(kernels, channels, taps, taps == 4);
  }
  for (const size_t key_size : {1, 21, 128}) {
    for (const size_t columns : {5, 16}) test_delta_rule(kernels, {key_size, columns});
  }
}

}  // namespace ortgen::testing
