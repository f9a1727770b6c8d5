#include "ops/low_rank.h"

#include <utility>

#include "kernels/half.h"
#include "ops/expect.h"
#include "ops/segment_conditioning.h"

namespace ortgen {
namespace {

using kernels::kPanel, kernels::Range;

Range overlap(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// Moves `used` on, by whole cache lines, and returns what it was.
size_t take_floats(size_t& used, size_t count) { return std::exchange(used, used + kernels::round_up(count, kPanel)); }

}  // namespace

void LowRankAdapter::add(const std::string& product, size_t column, Factor down, Factor up, bool narrow) {
  for (const size_t size : {down.rows, down.columns, up.rows, column + 1}) expect_width("an adapter's size", size);
  expect_size("columns in an adapter's second factor", up.columns, down.rows);
  updates_[product].push_back({pack(down, 0, narrow), pack(up, column % kPanel, narrow), column / kPanel});
}

std::span<const LowRankUpdate> LowRankAdapter::updates(const std::string& product) const {
  const auto found = updates_.find(product);
  return found == updates_.end() ? std::span<const LowRankUpdate>() : found->second;
}

kernels::Projection LowRankAdapter::pack(Factor factor, size_t zero_rows, bool narrow) {
  kernels::Matrix matrix{zero_rows + factor.rows, factor.columns, narrow ? 16 : 32, false, narrow};
  matrix.data = store_.allocate(matrix.bytes());
  std::vector<float> wide(zero_rows * factor.columns);
  wide.insert(wide.end(), factor.values, factor.values + factor.rows * factor.columns);
  std::vector<kernels::BrainFloat> rounded(narrow ? wide.size() : 0);
  if (narrow) std::ranges::transform(wide, rounded.begin(), kernels::to_brain_float);
  const void* values = narrow ? static_cast<const void*>(rounded.data()) : wide.data();
  kernels::pack(kernels::FloatWeights{values, 1, factor.columns}, matrix, {0, matrix.panels()});
  return {matrix};
}

LowRankTerms::LowRankTerms(Frame& frame, const Value& input, std::span<const Target> targets)
    : frame_(frame), width_(input.width), targets_(targets) {
  if (!frame.plan) return;
  // Neighbours that have one adapter share its products.
  const LowRankAdapter* adapter = nullptr;
  Range rows{0, 0};
  for (const BatchPlan::Segment& segment : frame.plan->segments()) {
    const LowRankAdapter* own = segment.conditioning ? segment.conditioning->adapter.get() : nullptr;
    if (!own) own = frame.default_adapter;
    if (own != adapter) add_terms(std::exchange(adapter, own), std::exchange(rows, {rows.end, rows.end}));
    rows.end += input.selected ? segment.logit_rows : segment.rows;
  }
  add_terms(adapter, rows);
  if (empty()) return;
  for (const Target& target : targets)
    rooms_.push_back(take_floats(floats_, target.needs_room ? rows.end * target.outputs : 0));
  scratch_ = frame.scratch.low_rank.room_for<float>(floats_ + rows.end * width_);
  spare_input_ = scratch_ + floats_;
}

void LowRankTerms::add_terms(const LowRankAdapter* adapter, Range rows) {
  if (!adapter || rows.begin == rows.end) return;
  for (size_t target = 0; target < targets_.size(); ++target) {
    for (const LowRankUpdate& update : adapter->updates(targets_[target].name)) {
      expect_size("inputs to an adapter", update.down.matrix.inputs, width_);
      expect_columns("a product", update.first_panel * kPanel, update.up.matrix.outputs, targets_[target].outputs);
      const size_t floats = (rows.end - rows.begin) * update.down.matrix.outputs;
      terms_.push_back({target, &update, rows, take_floats(floats_, floats)});
    }
  }
}

void LowRankTerms::reduce(const float* input) const {
  struct Tile {
    const Term* term;
    Range rows;  // Among the term's own.
    size_t panel;
  };
  std::vector<Tile> tiles;
  for (const Term& term : terms_) {
    const size_t rows = term.rows.end - term.rows.begin;
    for (size_t row = 0; row < rows; row += kernels::kRowUnit) {
      for (size_t panel = 0; panel < term.update->down.matrix.panels(); panel += kernels::kPanelUnit)
        tiles.push_back({&term, {row, std::min(rows, row + kernels::kRowUnit)}, panel});
    }
  }
  frame_.workers.for_each(tiles.size(), [&](size_t task) {
    const auto& [term, rows, panel] = tiles[task];
    const kernels::Projection& down = term->update->down;
    frame_.kernels.linear(
        {.main = &down, .input = input + term->rows.begin * width_, .output = scratch_ + term->reduced}, rows,
        {panel, std::min(down.matrix.panels(), panel + kernels::kPanelUnit)});
  });
}

const float* LowRankTerms::addend(size_t target, Range rows, Range panels, float* output) const {
  const size_t stride = targets_[target].outputs;
  float* sums = nullptr;
  for (const Term& term : terms_) {
    if (term.target != target) continue;
    const kernels::Projection& up = term.update->up;
    const size_t first_row = term.rows.begin, first_panel = term.update->first_panel;
    const Range down = overlap(rows, term.rows),
                across = overlap(panels, {first_panel, first_panel + up.matrix.panels()});
    if (down.begin >= down.end || across.begin >= across.end) continue;
    const size_t column = panels.begin * kPanel, columns = std::min(stride, panels.end * kPanel) - column;
    const bool fills_tile = !sums && down.begin == rows.begin && down.end == rows.end && first_panel <= panels.begin &&
                            first_panel * kPanel + up.matrix.outputs >= column + columns;
    if (!sums) {
      sums = targets_[target].needs_room ? scratch_ + rooms_[target] : output;
      // Adding -0 changes no bit, so a row that has no term gets what it would get alone.
      for (size_t row = rows.begin; row < rows.end && !fills_tile; ++row)
        std::fill_n(sums + row * stride + column, columns, -0.0f);
    }
    float* corner = sums + first_row * stride + first_panel * kPanel;
    frame_.kernels.linear({.main = &up,
                           .input = scratch_ + term.reduced,
                           .residual = fills_tile ? nullptr : corner,
                           .output = corner,
                           .stride = stride},
                          {down.begin - first_row, down.end - first_row},
                          {across.begin - first_panel, across.end - first_panel});
  }
  return sums;
}

}  // namespace ortgen
