// Rotary tables, for attention and for a rotation that stands alone.
#pragma once

#include "ops/attend.h"
#include "ops/operations.h"

namespace ortgen {

// `fields` are those of the dataclass RotaryTable.
RotaryTable load_rotary_table(const nlohmann::json& fields, bool interleaved, size_t head_size, WeightLoader& weights);

// Throws ModelError unless the table has `length` positions.
void expect_positions(const RotaryTable& table, size_t length);

}  // namespace ortgen
