#include "ops/rotation.h"

#include "ops/expect.h"

namespace ortgen {

RotaryTable load_rotary_table(const nlohmann::json& fields, bool interleaved, size_t head_size, WeightLoader& weights) {
  const RotaryTable table{fields.at("pairs"), interleaved, weights.floats(fields.at("cos")),
                          weights.floats(fields.at("sin"))};
  expect_width("rotary pairs", table.pairs);
  expect_size("sines", table.sin.size(), table.cos.size());
  if (2 * table.pairs > head_size) throw ModelError("cannot rotate ", table.pairs, " pairs in a head of ", head_size);
  return table;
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
      frame.workers.for_each_row(segment.rows, input.width, [&](size_t index) {
        const size_t row = segment.first_row + index, offset = (segment.past + index) * table.pairs;
        const kernels::RotaryArgs angles{size, table.pairs, table.interleaved, &table.cos[offset], &table.sin[offset]};
        for (size_t column = 0; column < input.width; column += size)
          frame.kernels.rotate(angles, frame.row(input, row) + column, 1, frame.row(output, row) + column);
      });
    }
  };
}

}  // namespace ortgen
