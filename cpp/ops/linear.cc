// The operations that read a packed matrix.
#include <optional>
#include <utility>

#include "ops/expect.h"
#include "ops/low_rank.h"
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
  size_t target;  // The main matrix's place among those that adapters may change. The multiplier's is the next.

  size_t panel_of(size_t task) const { return std::min(main.matrix.panels(), (task - tasks.begin) * panels_per_task); }
};

// The products of one input, in one dispatch.
struct Linear {
  Value input;
  std::optional<kernels::NormArgs> norm;  // Applied as the input is quantised.
  std::span<const float> factors;         // Likewise, after the norm. Optional.
  std::vector<Product> products;
  std::vector<LowRankTerms::Target> targets;

  void operator()(Frame& frame, const Value& last_output) const {
    const LowRankTerms terms(frame, input, targets);
    const void* prepared = prepare_input(frame, terms.spare_input());
    if (!terms.empty()) terms.reduce(changes_input() ? terms.spare_input() : frame.row(input));
    const size_t rows = frame.rows(input), height = block_height(rows), across = products.back().tasks.end;
    // An adapter's terms are so small that the cost of a call shows. So tiles are joined, as far as threads can spare.
    const size_t joined =
        terms.empty() || rows > 1 ? 1 : std::clamp<size_t>(across / (8 * frame.workers.threads()), 1, 8);
    const size_t steps = ceil_div(across, joined);
    frame.workers.for_each(ceil_div(rows, height) * steps, [&](size_t task) {
      const size_t row = task / steps * height, first = task % steps * joined;
      for (const Product& product : products) {
        const size_t begin = std::max(first, product.tasks.begin), end = std::min(first + joined, product.tasks.end);
        if (begin >= end) continue;
        const kernels::Range down{row, std::min(rows, row + height)},
            panels{product.panel_of(begin), product.panel_of(end)};
        kernels::LinearArgs args{&product.main,
                                 product.multiplier ? &*product.multiplier : nullptr,
                                 product.activation,
                                 prepared,
                                 product.residual ? frame.row(*product.residual) : nullptr,
                                 frame.row(product.output.value_or(last_output))};
        if (!terms.empty()) {
          args.main_addend = terms.addend(product.target, down, panels, args.output);
          if (args.multiplier) args.multiplier_addend = terms.addend(product.target + 1, down, panels, nullptr);
        }
        frame.kernels.linear(args, down, panels);
      }
    });
  }

  const kernels::Matrix& matrix() const { return products[0].main.matrix; }

  bool changes_input() const { return norm || !factors.empty(); }

  // The rows after the norm and the factors, if there are any, are also left in `kept`, unless that is null.
  const void* prepare_input(Frame& frame, float* kept) const {
    if (!matrix().quantised()) return frame.row(input);
    const size_t rows = frame.rows(input), per_row = matrix().blocks();
    auto* blocks = frame.scratch.temporary.room_for<kernels::QuantisedBlock>(rows * per_row);
    frame.workers.for_each_row(rows, input.width, [&](size_t row) {
      alignas(64) float own[kWidestFusedNorm];
      float* changed = kept ? kept + row * input.width : own;
      const float* values = frame.row(input, row);
      if (norm) frame.kernels.normalise(*norm, std::exchange(values, changed), changed);
      if (!factors.empty())
        frame.kernels.multiply(std::exchange(values, changed), factors.data(), input.width, changed);
      frame.kernels.quantise(values, input.width, blocks + row * per_row);
    });
    return blocks;
  }

  // Cuts the rows into blocks of about one size.
  size_t block_height(size_t rows) const {
    const size_t row_bytes = kernels::input_row_bytes(matrix());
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
    product.target = targets.size();
    targets.push_back({spec.fields.at("main").at("name"), spec.width, false});
    if (const nlohmann::json& multiplier = spec.fields.at("multiplier"); !multiplier.is_null()) {
      expect_shape(product.multiplier.emplace(spec.weights.projection(multiplier)).matrix);
      targets.push_back({multiplier.at("name"), spec.width, true});
    }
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
  linear.factors = spec.weights.floats(spec.fields.at("input_factors"));
  if (linear.factors.data()) expect_size("factors of a product's input", linear.factors.size(), linear.input.width);
  for (const auto& [earlier, output] : spec.joined) linear.add(earlier, output);
  linear.add(spec, std::nullopt);
  if (linear.changes_input() && (!linear.matrix().quantised() || linear.input.width > kWidestFusedNorm))
    throw std::logic_error("this product cannot take a norm or factors");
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
