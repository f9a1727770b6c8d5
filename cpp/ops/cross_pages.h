// The keys and values that cross-attention reads: made once from a conditioning, and then shared by its sequences.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/mapped_memory.h"

namespace ortgen {

struct CrossPages {
  size_t length = 0;            // The positions in each layer.
  MappedMemory memory;          // [layer][block][head] pages
  std::vector<size_t> offsets;  // Of each layer's first block.
  std::vector<int32_t> blocks;  // Each layer's block table: 0, 1, 2 and so on.
};

}  // namespace ortgen
