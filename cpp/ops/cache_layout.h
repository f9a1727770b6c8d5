// Where each layer's keys and values lie in a block of the paged cache.
#pragma once

#include <vector>

#include "kernels/kernels.h"

namespace ortgen {

struct LayerCache {
  size_t offset;  // Bytes. The KV heads' pages follow one another.
  size_t kv_heads;
  kernels::PageFormat format;

  size_t page_offset(size_t head) const { return offset + head * format.bytes(); }
};

struct CacheLayout {
  std::vector<LayerCache> layers;
  size_t block_bytes = 0;

  LayerCache add_layer(size_t kv_heads, kernels::PageFormat format) {
    const LayerCache layer{block_bytes, kv_heads, format};
    block_bytes = layer.page_offset(kv_heads);
    return layers.emplace_back(layer);
  }
};

}  // namespace ortgen
