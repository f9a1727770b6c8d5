#include <algorithm>

#include "kernel_tests.h"
#include "kernels/half.h"

namespace ortgen::testing {
namespace {

using namespace kernels;

struct Form {
  int bits;
  bool asymmetric;
  size_t group_size;
  bool bfloat = false;
};

// A random matrix, packed and plain.
struct Weights {
  Weights(Form form, size_t inputs, size_t outputs, bool extreme) : plain(inputs * outputs) {
    projection.matrix = {outputs, inputs, form.bits, form.asymmetric, form.bfloat};
    memory.resize(projection.matrix.bytes());
    projection.matrix.data = memory.data();
    bias = random_floats(round_up(outputs, kPanel));
    projection.bias = bias.data();
    if (form.bits < 16) {
      quantise(form, inputs, outputs, extreme);
      return;
    }
    plain = random_floats(inputs * outputs, 0.2f);
    std::vector<uint16_t> halves;
    for (float& value : plain) {
      if (form.bits == 32) break;
      const uint16_t bits =
          halves.emplace_back(form.bfloat ? std::bit_cast<uint32_t>(value) >> 16 : to_half(value).bits);
      value = form.bfloat ? to_float(BrainFloat{bits}) : to_float(Half{bits});
    }
    pack_in_two(FloatWeights{form.bits == 32 ? static_cast<void*>(plain.data()) : halves.data(), 1, inputs});
  }

  void pack_in_two(const auto& weights) {
    pack(weights, projection.matrix, {1, projection.matrix.panels()});
    pack(weights, projection.matrix, {0, 1});
  }

  void quantise(Form form, size_t inputs, size_t outputs, bool extreme) {
    const size_t groups = ceil_div(inputs, form.group_size), padded = groups * form.group_size;
    const size_t zero_point_bytes = ceil_div(groups * form.bits, 8);
    std::vector<uint8_t> values(outputs * padded * form.bits / 8), zero_points(outputs * zero_point_bytes);
    for (size_t i = 0; i < values.size(); ++i) values[i] = extreme ? i / 64 % 2 * 255 : random_bits() % 256;
    for (uint8_t& byte : zero_points) byte = extreme ? random_bits() % 2 * 255 : random_bits() % 256;
    std::vector<float> scales(outputs * groups);  // Of 10 bits, so that float16 holds them exactly.
    for (float& scale : scales) scale = std::ldexp(static_cast<float>(random_bits() % 2048) - 1024, -11 - form.bits);

    const auto field = [&](const uint8_t* row, size_t i) {
      return form.bits == 8 ? row[i] : row[i / 2] >> (i % 2 * 4) & 15;
    };
    for (size_t n = 0; n < outputs; ++n) {
      for (size_t k = 0; k < inputs; ++k) {
        const size_t group = k / form.group_size;
        const int zero = form.asymmetric ? field(&zero_points[n * zero_point_bytes], group) : 1 << (form.bits - 1);
        plain[n * inputs + k] = (field(&values[n * padded * form.bits / 8], k) - zero) * scales[n * groups + group];
      }
    }
    projection.matrix.factor = scale_factor(scales.data(), scales.size());
    pack_in_two(QuantisedWeights{values.data(), scales.data(), zero_points.data(), form.group_size});
  }

  double product(const float* row, size_t output) const {
    const size_t inputs = projection.matrix.inputs;
    double sum = bias[output];
    for (size_t k = 0; k < inputs; ++k) sum += double{row[k]} * plain[output * inputs + k];
    return sum;
  }

  std::vector<float> plain;  // [outputs, inputs]
  std::vector<float> bias;
  std::vector<std::byte> memory;
  Projection projection;
};

// Also replaces `input` with what the blocks stand for, which is what the product must then use.
std::vector<QuantisedBlock> quantise_rows(const Kernels& kernels, std::vector<float>& input, size_t width) {
  const size_t rows = input.size() / width, per_row = ceil_div(width, kBlock);
  std::vector<QuantisedBlock> blocks(rows * per_row);
  bool nearest = true;
  for (size_t row = 0; row < rows; ++row) {
    float* values = &input[row * width];
    kernels.quantise(values, width, &blocks[row * per_row]);
    for (size_t first = 0; first < width; first += kBlock) {
      const QuantisedBlock& block = blocks[row * per_row + first / kBlock];
      const size_t end = std::min(width, first + kBlock);
      float largest = 0;
      for (size_t k = first; k < end; ++k) largest = std::max(largest, std::abs(values[k]));
      for (size_t k = first; k < end; ++k) {
        const float rounded = block.values[k - first] * block.scale;
        nearest &= std::abs(rounded - values[k]) <= largest / 127 * 0.5001;
        values[k] = rounded;
      }
    }
  }
  check(nearest, "activations round to the nearest of 255 levels");
  return blocks;
}

void test_shape(const Kernels& kernels, Form form, size_t rows, size_t inputs, size_t outputs, bool extreme) {
  const std::string what = "linear " + std::to_string(form.bits) + (form.asymmetric ? " asymmetric " : " ") +
                           std::to_string(rows) + "x" + std::to_string(inputs) + "x" + std::to_string(outputs);
  const Weights gate(form, inputs, outputs, extreme), up(form, inputs, outputs, extreme);
  std::vector<float> input = random_floats(rows * inputs);
  if (extreme)
    for (size_t i = 0; i < input.size(); ++i) input[i] = static_cast<float>(i / inputs % 3) - 1;
  std::vector<QuantisedBlock> blocks;
  if (form.bits < 16) blocks = quantise_rows(kernels, input, inputs);

  const std::vector<float> residual = random_floats(rows * outputs);
  std::vector<double> plain, fused, added;
  for (size_t i = 0; i < rows * outputs; ++i) {
    const float* row = &input[i / outputs * inputs];
    const double x = gate.product(row, i % outputs);
    const double y = up.product(row, i % outputs);
    plain.push_back(x);
    fused.push_back(x / (1 + std::exp(-x)) * y + residual[i]);
    added.push_back(std::max(x + residual[i], 0.0) * (y + residual[i]));
  }

  std::vector<float> output(rows * outputs);
  const Range panels{0, gate.projection.matrix.panels()};
  const void* prepared = form.bits >= 16 ? static_cast<const void*>(input.data()) : blocks.data();
  kernels.linear({&gate.projection, nullptr, Activation::kNone, prepared, nullptr, output.data()}, {0, rows}, panels);
  check_close(output, plain, 2e-5, what);

  kernels.linear({&gate.projection, &up.projection, Activation::kRelu, prepared, nullptr, output.data(), outputs,
                  residual.data(), residual.data()},
                 {0, rows}, panels);
  check_close(output, added, 1e-4, what + " with addends");

  const LinearArgs args{&gate.projection, &up.projection, Activation::kSilu, prepared, residual.data(), output.data()};
  kernels.linear(args, {0, rows}, panels);
  check_close(output, fused, 1e-4, what + " with gate and residual");
  const std::vector<float> together = output;
  std::ranges::fill(output, 0.0f);
  for (size_t row = 0; row < rows; ++row) kernels.linear(args, {row, row + 1}, panels);
  check(output == together, what + ": a row alone gives the same bits");

  std::vector<float> unpacked(outputs * inputs);
  for (size_t n = 0; n < outputs; ++n) unpack_output(gate.projection.matrix, n, &unpacked[n * inputs]);
  check(unpacked == gate.plain, what + ": unpacks to the same weights");
}

}  // namespace

void test_linear(const Kernels& kernels) {
  constexpr Form kForms[] = {{4, false, 32}, {4, true, 32},  {4, true, 128}, {8, false, 32},      {8, true, 32},
                             {8, false, 64}, {32, false, 0}, {16, false, 0}, {16, false, 0, true}};
  for (const Form form : kForms) {
    for (size_t rows = 1; rows <= 13; ++rows) test_shape(kernels, form, rows, 96, 17, false);
    test_shape(kernels, form, 1, 1, 1, false);
    test_shape(kernels, form, 5, 45, 15, false);
    test_shape(kernels, form, 51, 177, 35, false);
    test_shape(kernels, form, 123, 33, 32, false);   // More rows than are held at a time.
    test_shape(kernels, form, 25, 1411, 32, false);  // More inputs than are unpacked at a time.
    test_shape(kernels, form, 27, 128, 32, true);    // The largest products, which must not saturate.
  }
}

}  // namespace ortgen::testing
