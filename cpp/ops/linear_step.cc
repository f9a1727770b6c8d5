// The steps that read a packed matrix.
#include "ops/expect.h"
#include "ops/steps.h"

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
  auto* blocks = frame.scratch.step.room_for<kernels::QuantisedBlock>(rows * per_row);
  frame.workers.for_each_row(rows, input.width, [&](size_t row) {
    frame.kernels.quantise(frame.row(input, row), input.width, blocks + row * per_row);
  });
  return blocks;
}

void run_linear(const LinearStep& step, Frame& frame, const Value& output) {
  const kernels::Matrix& matrix = step.main->matrix;
  const kernels::LinearArgs args{step.main,
                                 step.multiplier,
                                 step.activation,
                                 prepare_input(frame, step.input, matrix),
                                 step.residual ? frame.row(*step.residual) : nullptr,
                                 frame.row(output)};
  const size_t rows = frame.rows(output), panels = matrix.panels();
  const size_t per_task = ceil_div(kWeightBytesPerTask, matrix.panel_bytes());
  const size_t across = ceil_div(panels, per_task);
  frame.workers.for_each(ceil_div(rows, kRowsPerTask) * across, [&](size_t task) {
    const size_t row = task / across * kRowsPerTask, panel = task % across * per_task;
    frame.kernels.linear(args, {row, std::min(rows, row + kRowsPerTask)}, {panel, std::min(panels, panel + per_task)});
  });
}

}  // namespace

Value add_linear(Routine& routine, const LinearStep& step) {
  const kernels::Matrix& matrix = step.main->matrix;
  expect_size("inputs to a matrix", step.input.width, matrix.inputs);
  if (step.multiplier) {
    const kernels::Matrix& other = step.multiplier->matrix;
    if (other.inputs != matrix.inputs || other.outputs != matrix.outputs || other.quantised() != matrix.quantised())
      throw ModelError("the two matrices of a gate differ in shape or format");
  }
  std::vector<Value> reads{step.input};
  if (step.residual) {
    expect_size("columns in a residual", step.residual->width, matrix.outputs);
    reads.push_back(*step.residual);
  }
  return routine.add_step(reads, matrix.outputs,
                          [step](Frame& frame, const Value& output) { run_linear(step, frame, output); });
}

Value add_embedding(Routine& routine, const kernels::Projection& table) {
  const kernels::Matrix& matrix = table.matrix;
  return routine.add_paged_step({}, matrix.inputs, false, [&matrix](Frame& frame, const Value& output) {
    const BatchPlan& plan = frame.scratch.plan;
    for (const BatchPlan::Run& run : plan.runs())
      for (const int32_t token : run.tokens)
        if (static_cast<size_t>(token) >= matrix.outputs)
          throw ModelError("token ", token, " is outside the embedding table of ", matrix.outputs);
    frame.workers.for_each_row(plan.rows(), output.width, [&](size_t row) {
      const BatchPlan::Run& run = plan.run_of(row);
      kernels::unpack_output(matrix, run.tokens[row - run.first_row], frame.row(output, row));
    });
  });
}

}  // namespace ortgen
