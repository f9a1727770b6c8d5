// The operations that read a packed matrix.
#include <optional>

#include "ops/expect.h"
#include "ops/operations.h"

namespace ortgen {
namespace {

using kernels::ceil_div;

// A task's rows stay in the level 2 cache while panels pass over them.
constexpr size_t kInputBytesPerTask = 320 << 10;
// With a row or two, tasks last under a microsecond, so threads finish together.
constexpr size_t kWeightBytesPerTask = 8192;
constexpr size_t kWidestFusedNorm = 16384;  // Its row is kept on the stack.

// activation(input x main) * (input x multiplier) + residual
struct Product {
  kernels::Projection main;
  kernels::Activation activation;
  std::optional<kernels::Projection> multiplier;
  std::optional<Value> residual;
  std::optional<Value> output;  // None for the last, whose output is the operation's.
  kernels::Range tasks;         // Its own, among those for one block of rows.
  size_t panels_per_task;
};

// The products of one input, in one dispatch.
struct Linear {
  Value input;
  std::optional<kernels::NormArgs> norm;  // Applied as the input is quantised.
  std::vector<Product> products;

  void operator()(Frame& frame, const Value& last_output) const {
    const void* prepared = prepare_input(frame);
    const size_t rows = frame.rows(input), height = block_height(rows), across = products.back().tasks.end;
    frame.workers.for_each(ceil_div(rows, height) * across, [&](size_t task) {
      const Product* product = products.data();
      while (task % across >= product->tasks.end) ++product;
      const kernels::LinearArgs args{&product->main,
                                     product->multiplier ? &*product->multiplier : nullptr,
                                     product->activation,
                                     prepared,
                                     product->residual ? frame.row(*product->residual) : nullptr,
                                     frame.row(product->output.value_or(last_output))};
      const size_t row = task / across * height,
                   panel = (task % across - product->tasks.begin) * product->panels_per_task;
      frame.kernels.linear(args, {row, std::min(rows, row + height)},
                           {panel, std::min(product->main.matrix.panels(), panel + product->panels_per_task)});
    });
  }

  const kernels::Matrix& matrix() const { return products[0].main.matrix; }

  const void* prepare_input(Frame& frame) const {
    if (!matrix().quantised()) return frame.row(input);
    const size_t rows = frame.rows(input), per_row = matrix().blocks();
    auto* blocks = frame.scratch.temporary.room_for<kernels::QuantisedBlock>(rows * per_row);
    frame.workers.for_each_row(rows, input.width, [&](size_t row) {
      alignas(64) float normalised[kWidestFusedNorm];
      if (norm) frame.kernels.normalise(*norm, frame.row(input, row), normalised);
      frame.kernels.quantise(norm ? normalised : frame.row(input, row), input.width, blocks + row * per_row);
    });
    return blocks;
  }

  // Cuts the rows into blocks of about one size.
  size_t block_height(size_t rows) const {
    const size_t row_bytes =
        matrix().quantised() ? matrix().blocks() * sizeof(kernels::QuantisedBlock) : input.width * sizeof(float);
    const size_t units = std::clamp<size_t>(kInputBytesPerTask / row_bytes / kernels::kRowUnit, 2,
                                            kernels::kHeldRows / kernels::kRowUnit);
    return kernels::round_up(ceil_div(rows, ceil_div(rows, units * kernels::kRowUnit)), kernels::kRowUnit);
  }

  void add(const OperationSpec& spec, std::optional<Value> output) {
    const size_t first_task = products.empty() ? 0 : products.back().tasks.end;
    Product& product = products.emplace_back(
        Product{spec.weights.projection(spec.fields.at("main")), activation_named(spec.fields.at("activation"))});
    const auto expect_shape = [&](const kernels::Matrix& found) {
      expect_size("inputs to a matrix", input.width, found.inputs);
      expect_size("outputs of a matrix", spec.width, found.outputs);
      if (found.quantised() != matrix().quantised()) throw ModelError("the matrices of one input differ in format");
    };
    const kernels::Matrix& main = product.main.matrix;
    expect_shape(main);
    if (const nlohmann::json& multiplier = spec.fields.at("multiplier"); !multiplier.is_null())
      expect_shape(product.multiplier.emplace(spec.weights.projection(multiplier)).matrix);
    if (spec.reads.size() > 1)
      expect_size("columns in a residual", product.residual.emplace(spec.reads[1]).width, main.outputs);
    product.output = output;
    product.panels_per_task = kernels::round_up(ceil_div(kWeightBytesPerTask, main.panel_bytes()), kernels::kPanelUnit);
    product.tasks = {first_task, first_task + ceil_div(main.panels(), product.panels_per_task)};
  }
};

}  // namespace

Operation build_linear(const OperationSpec& spec) {
  Linear linear{spec.reads.at(0)};
  if (const nlohmann::json& norm = spec.fields.at("norm"); !norm.is_null()) {
    expect_size("weights in a product's norm",
                linear.norm.emplace(load_norm(norm, linear.input.width, spec.weights)).width, linear.input.width);
  }
  for (const auto& [earlier, output] : spec.joined) linear.add(earlier, output);
  linear.add(spec, std::nullopt);
  if (linear.norm && (!linear.matrix().quantised() || linear.input.width > kWidestFusedNorm))
    throw std::logic_error("this product cannot take a norm");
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
