// Where some heads of cross-attention look, which tells what part of the conditioning each token stands for.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace ortgen {

// A request for one sequence's weights, which the layers of cross-attention fill in as they run.
struct CrossWeights {
  std::vector<std::pair<size_t, size_t>> heads;  // Each a layer and one of its heads.
  size_t tokens;
  size_t positions;           // The softmax is over this many of the conditioning's first.
  std::vector<float> values;  // [heads, tokens, positions]
};

}  // namespace ortgen
