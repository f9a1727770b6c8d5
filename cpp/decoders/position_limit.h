// For a graph that has fewer positions than its config promises. It serves the sequences that fit.
#pragma once

#include <memory>
#include <string>

#include "model/decoder.h"

namespace ortgen {

struct PositionLimit {
  size_t positions;
  std::string cause;  // Names the files that disagree.
};

// Throws ModelError for a longer sequence, where a provider would fail obscurely or look up zeros.
std::unique_ptr<Decoder> with_position_limit(std::unique_ptr<Decoder> inner, PositionLimit limit);

}  // namespace ortgen
