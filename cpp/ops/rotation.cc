#include "ops/rotation.h"

#include "ops/expect.h"
#include "ops/segment_conditioning.h"

namespace ortgen {

RotaryTable load_rotary_table(const nlohmann::json& fields, bool interleaved, size_t head_size, WeightLoader& weights) {
  const RotaryTable table{
      fields.at("pairs"), interleaved, weights.floats(fields.at("cos")), weights.floats(fields.at("sin")), 0,
      fields.at("axes")};
  expect_width("rotary pairs", table.pairs);
  expect_size("sines", table.sin.size(), table.cos.size());
  if (2 * table.pairs > head_size) throw ModelError("cannot rotate ", table.pairs, " pairs in a head of ", head_size);
  if (!table.axes.empty()) expect_size("rotary pairs with an axis", table.axes.size(), table.pairs);
  for (const uint8_t axis : table.axes) expect_columns("a position", axis, 1, std::tuple_size_v<Position>);
  return table;
}

SegmentAngles::SegmentAngles(const RotaryTable& table, const BatchPlan::Segment& segment) {
  for (size_t index = segment.past; index < segment.past + segment.rows; ++index) {
    const Position position = segment.conditioning->spans.position(index);
    for (size_t pair = 0; pair < table.pairs; ++pair) {
      const size_t at = (table.axes.empty() ? index : position[table.axes[pair]]) * table.pairs + pair;
      cos_.push_back(table.cos[at]);
      sin_.push_back(table.sin[at]);
    }
  }
  table_ = {table.pairs, table.interleaved, cos_, sin_, segment.past};
}

bool SegmentAngles::are_needed(const BatchPlan::Segment& segment) {
  return segment.conditioning && segment.conditioning->spans.has_grids();
}

void expect_positions(const RotaryTable& table, size_t length) {
  if (const size_t positions = table.cos.size() / table.pairs; length > positions)
    throw ModelError(length, " tokens are more than the ", positions, " in the rotary table");
}

// Rotates each head by its token's position.
Operation build_rotation(const OperationSpec& spec) {
  const nlohmann::json& fields = spec.fields.at("rotation");
  const Value input = spec.reads.at(0);
  const size_t size = fields.at("head_size");
  expect_width("a head's size", size);
  expect_size("columns to rotate", input.width, spec.width);
  if (input.width % size) throw ModelError(input.width, " columns are not whole heads of ", size);
  const RotaryTable table = load_rotary_table(fields.at("tables").at(0), fields.at("interleaved"), size, spec.weights);
  return [=](Frame& frame, const Value& output) {
    for (const BatchPlan::Segment& segment : frame.plan->segments()) {
      expect_positions(table, segment.past + segment.rows);
      std::optional<SegmentAngles> moved;
      const RotaryTable& own = SegmentAngles::are_needed(segment) ? moved.emplace(table, segment).table() : table;
      frame.workers.for_each_row(segment.rows, input.width, [&](size_t index) {
        const size_t row = segment.first_row + index, offset = (segment.past + index - own.first_index) * own.pairs;
        const kernels::RotaryArgs angles{size, own.pairs, own.interleaved, &own.cos[offset], &own.sin[offset]};
        for (size_t column = 0; column < input.width; column += size)
          frame.kernels.rotate(angles, frame.row(input, row) + column, 1, frame.row(output, row) + column);
      });
    }
  };
}

}  // namespace ortgen
