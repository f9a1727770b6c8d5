// Rotary tables, for attention and for a rotation that stands alone.
#pragma once

#include "ops/attend.h"
#include "ops/operations.h"

namespace ortgen {

// `fields` are those of the dataclass RotaryTable.
RotaryTable load_rotary_table(const nlohmann::json& fields, bool interleaved, size_t head_size, WeightLoader& weights);

// The cosines and sines of a segment whose tokens' positions may not be their indices.
class SegmentAngles {
 public:
  // `table` covers the segment's indices.
  SegmentAngles(const RotaryTable& table, const BatchPlan::Segment& segment);
  SegmentAngles(const SegmentAngles&) = delete;

  // Whether the table itself would not do.
  static bool are_needed(const BatchPlan::Segment& segment);
  // It has only the segment's rows.
  const RotaryTable& table() const { return table_; }

 private:
  std::vector<float> cos_, sin_;
  RotaryTable table_;
};

// Throws ModelError unless the table has `length` positions.
void expect_positions(const RotaryTable& table, size_t length);

}  // namespace ortgen
