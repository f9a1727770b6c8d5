// Building a region from the compiler's description of it.
#pragma once

#include "ops/cache_layout.h"
#include "ops/region.h"
#include "ops/weights.h"

namespace ortgen {

// `description` is {"inputs": [width, ...], "operations": [{"kind", "width", "reads", ...}, ...]}. Values are numbered
// with the inputs first, and the last is the region's output. Throws ModelError if sizes disagree.
Region build_region(const nlohmann::json& description, WeightLoader& weights, CacheLayout& cache);

}  // namespace ortgen
