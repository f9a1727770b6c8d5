// Causal attention for a flat list of tokens from many sequences, over the paged cache.
#pragma once

#include <memory>
#include <vector>

#include "ops/routine.h"

namespace ortgen {

struct RotaryTable {
  size_t pairs;
  std::vector<float> cos, sin;  // [positions, pairs]
  size_t beyond;  // It serves runs that end past this length. LongRoPE has a table for short ones and one for long.

  size_t positions() const { return cos.size() / pairs; }
};

// Where one layer's pages lie in every block of the pool.
struct LayerCache {
  size_t offset;  // Bytes. The KV heads' pages follow one another.
  size_t kv_heads;
  kernels::PageFormat format;

  size_t page_offset(size_t head) const { return offset + head * format.bytes(); }
};

struct AttentionStep {
  // Some columns of a value: queries, keys and values may be packed in one.
  struct Columns {
    Value value;
    size_t first;
  };
  Columns query, key, value;
  size_t heads;
  LayerCache cache;
  float scale;
  float softcap;                                     // 0 for none.
  size_t window;                                     // How many positions a token sees, itself included; 0 for all.
  std::vector<std::shared_ptr<RotaryTable>> rotary;  // The last that applies is used.
  bool interleaved;
};

Value add_attention(Routine& routine, AttentionStep step);

}  // namespace ortgen
