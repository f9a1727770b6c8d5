// The operations that have no matrix and no cache.
#include "ops/expect.h"
#include "ops/operations.h"

namespace ortgen {
namespace {

// body(frame, row, output row)
template <class Body>
Operation for_each_row(Body body) {
  return [body](Frame& frame, const Value& output) {
    frame.workers.for_each_row(frame.rows(output), output.width,
                               [&](size_t row) { body(frame, row, frame.row(output, row)); });
  };
}

// An input that must be as wide as the output.
Value operand(const OperationSpec& spec, size_t index) {
  expect_size("columns in an operand", spec.reads.at(index).width, spec.width);
  return spec.reads[index];
}

Operation reorder_columns(const OperationSpec& spec) {
  const Value input = spec.reads.at(0);
  auto order = spec.fields.at("order").get<std::vector<uint32_t>>();
  expect_size("columns in an order", order.size(), spec.width);
  for (const uint32_t column : order) expect_columns("its input", column, 1, input.width);
  return for_each_row([input, order = std::move(order)](Frame& frame, size_t row, float* output) {
    const float* values = frame.row(input, row);
    for (const uint32_t column : order) *output++ = values[column];
  });
}

}  // namespace

kernels::Activation activation_named(const std::string& name) {
  using enum kernels::Activation;
  static const std::map<std::string, kernels::Activation> known{
      {"", kNone},           {"silu", kSilu}, {"gelu", kGelu}, {"gelu_tanh", kGeluTanh},
      {"sigmoid", kSigmoid}, {"tanh", kTanh}, {"relu", kRelu}};
  return known.at(name);
}

kernels::NormArgs load_norm(const nlohmann::json& fields, size_t width, WeightLoader& weights) {
  const auto weight = weights.floats(fields.at("weight")), bias = weights.floats(fields.at("bias"));
  if (weight.empty() || width % weight.size())
    throw ModelError(weight.size(), " norm weights do not fit ", width, " columns");
  if (bias.data()) expect_size("norm biases", bias.size(), weight.size());
  return {weight.size(), weight.data(), bias.data(), fields.at("epsilon"), fields.at("subtract_mean")};
}

// Each stretch of as many columns as there are weights is normalised on its own: the whole row, or one head.
Operation build_norm(const OperationSpec& spec) {
  const Value input = operand(spec, 0);
  const kernels::NormArgs args = load_norm(spec.fields, input.width, spec.weights);
  return for_each_row([=](Frame& frame, size_t row, float* output) {
    for (size_t column = 0; column < input.width; column += args.width)
      frame.kernels.normalise(args, frame.row(input, row) + column, output + column);
  });
}

Operation build_activation(const OperationSpec& spec) {
  const Value input = operand(spec, 0);
  const kernels::Activation activation = activation_named(spec.fields.at("name"));
  return for_each_row([=](Frame& frame, size_t row, float* output) {
    frame.kernels.activate(activation, frame.row(input, row), input.width, output);
  });
}

Operation build_arithmetic(const OperationSpec& spec) {
  const auto kernel = spec.fields.at("multiply").get<bool>() ? &kernels::Kernels::multiply : &kernels::Kernels::add;
  const Value left = operand(spec, 0);
  if (spec.reads.size() > 1) {
    return for_each_row([=, right = operand(spec, 1)](Frame& frame, size_t row, float* output) {
      (frame.kernels.*kernel)(frame.row(left, row), frame.row(right, row), left.width, output);
    });
  }
  const auto constant = spec.weights.floats(spec.fields.at("constant"));
  expect_size("columns in the constant operand", constant.size(), left.width);
  return for_each_row([=](Frame& frame, size_t row, float* output) {
    (frame.kernels.*kernel)(frame.row(left, row), constant.data(), left.width, output);
  });
}

// left + right * gate, where each row has one gate.
Operation build_gated_add(const OperationSpec& spec) {
  const Value left = operand(spec, 0), right = operand(spec, 1), gate = spec.reads.at(2);
  expect_size("columns in a gate", gate.width, 1);
  return for_each_row([=](Frame& frame, size_t row, float* output) {
    frame.kernels.add_scaled(frame.row(left, row), frame.row(right, row), *frame.row(gate, row), left.width, output);
  });
}

Operation build_columns(const OperationSpec& spec) {
  if (!spec.fields.at("order").empty()) return reorder_columns(spec);
  const Value input = spec.reads.at(0);
  const size_t first = spec.fields.at("first"), width = spec.width;
  const size_t heads = spec.fields.at("heads");
  expect_width("the count of heads", heads);
  const size_t taken = width / heads, size = input.width / heads;
  expect_size("columns of whole heads", width, heads * taken);
  expect_columns("its input", first, taken, size);
  return for_each_row([=](Frame& frame, size_t row, float* output) {
    for (size_t head = 0; head < heads; ++head)
      std::copy_n(frame.row(input, row) + head * size + first, taken, output + head * taken);
  });
}

// Keeps the first row of each segment, from which a classifier works.
Operation build_first_rows(const OperationSpec& spec) {
  return [input = operand(spec, 0)](Frame& frame, const Value& output) {
    expect_size("selected rows", frame.rows(output), frame.plan->segments().size());
    float* next = frame.row(output);
    for (const BatchPlan::Segment& segment : frame.plan->segments())
      next = std::copy_n(frame.row(input, segment.first_row), input.width, next);
  };
}

// Keeps the rows that need logits.
Operation build_selection(const OperationSpec& spec) {
  return [input = operand(spec, 0)](Frame& frame, const Value& output) {
    float* next = frame.row(output);
    for (const BatchPlan::Segment& segment : frame.plan->segments()) {
      const size_t end = segment.first_row + segment.rows;
      next = std::copy(frame.row(input, end - segment.logit_rows), frame.row(input, end), next);
    }
  };
}

}  // namespace ortgen
