// Cross-attention: every row of a sequence attends to all the positions of its conditioning.
#pragma once

#include <memory>
#include <span>

#include "ops/cache_layout.h"
#include "ops/cross_pages.h"
#include "ops/workers.h"

namespace ortgen {

// One layer's keys and values, each [length, kv_heads * head_size].
struct CrossSource {
  const float* keys;
  const float* values;
  size_t length;
};

// There is a source for each layer. Throws ModelError unless they are of one length.
std::shared_ptr<const CrossPages> fill_cross_pages(const kernels::Kernels& kernels, Workers& workers,
                                                   std::span<const CrossLayer> layers,
                                                   std::span<const CrossSource> sources);

}  // namespace ortgen
