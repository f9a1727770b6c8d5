// For a graph that has fewer positions than its config promises. It serves the sequences that fit.
#pragma once

#include <memory>

#include "model/decoder.h"
#include "model/graph.h"

namespace ortgen {

// Throws PositionError for a longer sequence, where a provider would fail obscurely or look up zeros.
std::unique_ptr<Decoder> with_position_limit(std::unique_ptr<Decoder> inner, PositionLimit limit);

}  // namespace ortgen
