// The operations that read a packed matrix.
#include <optional>

#include "ops/expect.h"
#include "ops/operations.h"

namespace ortgen {
namespace {

using kernels::ceil_div;

// A task's rows stay in the level 2 cache while panels pass over them.
constexpr size_t kRowsPerTask = 48;
// With a row or two, tasks last under a microsecond, so threads finish together.
constexpr size_t kWeightBytesPerTask = 8192;

const void* prepare_input(Frame& frame, const Value& input, const kernels::Matrix& matrix) {
  if (!matrix.quantised()) return frame.row(input);
  const size_t rows = frame.rows(input), per_row = matrix.blocks();
  auto* blocks = frame.scratch.temporary.room_for<kernels::QuantisedBlock>(rows * per_row);
  frame.workers.for_each_row(rows, input.width, [&](size_t row) {
    frame.kernels.quantise(frame.row(input, row), input.width, blocks + row * per_row);
  });
  return blocks;
}

// activation(input x main) * (input x multiplier) + residual
struct Linear {
  Value input;
  kernels::Projection main;
  kernels::Activation activation;
  std::optional<kernels::Projection> multiplier;
  std::optional<Value> residual;

  void operator()(Frame& frame, const Value& output) const {
    const kernels::LinearArgs args{&main,
                                   multiplier ? &*multiplier : nullptr,
                                   activation,
                                   prepare_input(frame, input, main.matrix),
                                   residual ? frame.row(*residual) : nullptr,
                                   frame.row(output)};
    const size_t rows = frame.rows(output), panels = main.matrix.panels();
    const size_t per_task = ceil_div(kWeightBytesPerTask, main.matrix.panel_bytes());
    const size_t across = ceil_div(panels, per_task);
    frame.workers.for_each(ceil_div(rows, kRowsPerTask) * across, [&](size_t task) {
      const size_t row = task / across * kRowsPerTask, panel = task % across * per_task;
      frame.kernels.linear(args, {row, std::min(rows, row + kRowsPerTask)},
                           {panel, std::min(panels, panel + per_task)});
    });
  }
};

}  // namespace

Operation build_linear(const OperationSpec& spec) {
  Linear linear{spec.reads.at(0), spec.weights.projection(spec.fields.at("main")),
                activation_named(spec.fields.at("activation"))};
  const kernels::Matrix& matrix = linear.main.matrix;
  expect_size("inputs to a matrix", linear.input.width, matrix.inputs);
  expect_size("outputs of a matrix", spec.width, matrix.outputs);
  if (const nlohmann::json& multiplier = spec.fields.at("multiplier"); !multiplier.is_null()) {
    const kernels::Matrix& other = linear.multiplier.emplace(spec.weights.projection(multiplier)).matrix;
    if (other.inputs != matrix.inputs || other.outputs != matrix.outputs || other.quantised() != matrix.quantised())
      throw ModelError("the two matrices of a gate differ in shape or format");
  }
  if (spec.reads.size() > 1) {
    linear.residual = spec.reads[1];
    expect_size("columns in a residual", linear.residual->width, matrix.outputs);
  }
  return linear;
}

// Looks the plan's tokens up in the matrix that also computes the logits.
Operation build_tied_embedding(const OperationSpec& spec) {
  const kernels::Matrix table = spec.weights.matrix(spec.fields.at("table"));
  expect_size("columns in an embedding", spec.width, table.inputs);
  return [table](Frame& frame, const Value& output) {
    const BatchPlan& plan = *frame.plan;
    for (const BatchPlan::Segment& segment : plan.segments())
      for (const int32_t token : segment.tokens)
        if (static_cast<size_t>(token) >= table.outputs)
          throw ModelError("token ", token, " is outside the embedding table of ", table.outputs);
    frame.workers.for_each_row(plan.rows(), output.width, [&](size_t row) {
      const BatchPlan::Segment& segment = plan.segment_of(row);
      kernels::unpack_output(table, segment.tokens[row - segment.first_row], frame.row(output, row));
    });
  };
}

}  // namespace ortgen
