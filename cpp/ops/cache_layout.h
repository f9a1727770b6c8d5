// What a sequence remembers: each layer's place in a block of the paged cache, or in the recurrent state.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "kernels/kernels.h"

namespace ortgen {

// The layers that have one window. They share a pool of blocks, and a sequence has one block table for them.
struct CacheGroup {
  size_t window;  // How many positions a token sees, itself included; 0 for all.
  size_t block_bytes = 0;
};

struct LayerCache {
  size_t group;
  size_t offset;  // Bytes into a block of the group. The KV heads' pages follow one another.
  size_t kv_heads;
  kernels::PageFormat format;

  size_t page_offset(size_t head) const { return offset + head * format.bytes(); }
};

// A layer of cross-attention. Its pages are a conditioning's, filled once from the two tensors that it names.
struct CrossLayer {
  std::string keys, values;
  LayerCache cache;  // It is in no group.
};

// One operation's place in a recurrent state, and in a token's record: see segment_state.h.
struct StatePart {
  size_t state_offset, record_offset;  // In bytes.

  float* in_state(std::byte* state) const { return reinterpret_cast<float*>(state + state_offset); }
  float* in_record(std::byte* record) const { return reinterpret_cast<float*>(record + record_offset); }
  const float* in_state(const std::byte* state) const { return in_state(const_cast<std::byte*>(state)); }
  const float* in_record(const std::byte* record) const { return in_record(const_cast<std::byte*>(record)); }
};

struct CacheLayout {
  std::vector<CacheGroup> groups;
  std::vector<LayerCache> layers;
  std::vector<CrossLayer> cross_layers;
  size_t state_bytes = 0;
  size_t record_bytes = 0;

  // No operation that reads the layer may see further back than `window`.
  LayerCache add_layer(size_t kv_heads, kernels::PageFormat format, size_t window) {
    const size_t group = std::ranges::find(groups, window, &CacheGroup::window) - groups.begin();
    if (group == groups.size()) groups.push_back({window});
    const LayerCache layer{group, groups[group].block_bytes, kv_heads, format};
    groups[group].block_bytes = layer.page_offset(kv_heads);
    return layers.emplace_back(layer);
  }

  // Both parts are aligned and padded to whole vectors.
  StatePart add_state(size_t state_floats, size_t record_floats) {
    const auto add = [](size_t& bytes, size_t floats) {
      return std::exchange(bytes, bytes + kernels::round_up(floats, kernels::kPanel) * sizeof(float));
    };
    return {add(state_bytes, state_floats), add(record_bytes, record_floats)};
  }
};

}  // namespace ortgen
