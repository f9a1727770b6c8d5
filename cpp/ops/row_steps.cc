// The steps that treat each row on its own, with no matrix.
#include <array>

#include "ops/expect.h"
#include "ops/steps.h"

namespace ortgen {
namespace {

// body(frame, row, output row)
template <class Body>
Value add_row_step(Routine& routine, std::initializer_list<Value> reads, size_t width, Body body) {
  return routine.add_step(reads, width, [body = std::move(body)](Frame& frame, const Value& output) {
    frame.workers.for_each_row(frame.rows(output), output.width,
                               [&](size_t row) { body(frame, row, frame.row(output, row)); });
  });
}

auto kernel_for(const Frame& frame, Arithmetic operation) {
  return operation == Arithmetic::kAdd ? frame.kernels.add : frame.kernels.multiply;
}

}  // namespace

Value add_norm(Routine& routine, NormStep step) {
  const Value input = step.input;
  const size_t group = step.weight.size();
  if (group == 0 || input.width % group) throw ModelError(group, " norm weights do not fit ", input.width, " columns");
  if (!step.bias.empty()) expect_size("norm biases", step.bias.size(), group);
  return add_row_step(routine, {input}, input.width, [norm = std::move(step)](Frame& frame, size_t row, float* output) {
    const kernels::NormArgs args{norm.weight.size(), norm.weight.data(), norm.bias.empty() ? nullptr : norm.bias.data(),
                                 norm.epsilon, norm.centre};
    for (size_t column = 0; column < norm.input.width; column += args.width)
      frame.kernels.normalise(args, frame.row(norm.input, row) + column, output + column);
  });
}

Value add_activation(Routine& routine, Value input, kernels::Activation activation) {
  return add_row_step(routine, {input}, input.width, [=](Frame& frame, size_t row, float* output) {
    frame.kernels.activate(activation, frame.row(input, row), input.width, output);
  });
}

Value add_arithmetic(Routine& routine, Arithmetic operation, Value left, Value right) {
  expect_size("columns in the second operand", right.width, left.width);
  return add_row_step(routine, {left, right}, left.width, [=](Frame& frame, size_t row, float* output) {
    kernel_for(frame, operation)(frame.row(left, row), frame.row(right, row), left.width, output);
  });
}

Value add_arithmetic(Routine& routine, Arithmetic operation, Value left, std::vector<float> constant) {
  expect_size("columns in the constant operand", constant.size(), left.width);
  return add_row_step(routine, {left}, left.width, [=](Frame& frame, size_t row, float* output) {
    kernel_for(frame, operation)(frame.row(left, row), constant.data(), left.width, output);
  });
}

Value add_columns(Routine& routine, Value input, size_t first, size_t width) {
  if (first > input.width || width > input.width - first)
    throw ModelError(width, " columns from column ", first, " do not fit in ", input.width);
  return add_row_step(routine, {input}, width, [=](Frame& frame, size_t row, float* output) {
    std::copy_n(frame.row(input, row) + first, width, output);
  });
}

Value add_selection(Routine& routine, Value input) {
  return routine.add_paged_step(std::array{input}, input.width, true, [=](Frame& frame, const Value& output) {
    float* next = frame.row(output);
    for (const BatchPlan::Run& run : frame.scratch.plan.runs()) {
      const size_t end = run.first_row + run.tokens.size();
      next = std::copy(frame.row(input, end - run.logit_rows), frame.row(input, end), next);
    }
  });
}

}  // namespace ortgen
