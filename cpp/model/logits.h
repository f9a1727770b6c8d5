// What a pass returns.
#pragma once

#include <utility>
#include <vector>

#include "runtime/roaming_array.h"
#include "runtime/shortlist.h"

namespace ortgen {

struct Logits {
  Logits(RoamingArray<float> rows = {}) : values(std::move(rows)) {}

  RoamingArray<float> values;         // [rows, vocabulary]
  std::vector<Shortlist> shortlists;  // One for each row, or none.
};

}  // namespace ortgen
