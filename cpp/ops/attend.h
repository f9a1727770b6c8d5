// Attention over pages, wherever they lie: in the paged cache, in scratch memory, or with a conditioning.
#pragma once

#include <optional>
#include <span>

#include "ops/region.h"
#include "ops/relative_bias.h"
#include "ops/spans.h"

namespace ortgen {

struct RotaryTable {
  size_t pairs;
  bool interleaved;
  std::span<const float> cos, sin;  // [positions, pairs]
  size_t first_index = 0;           // Of the token that the first row is for.
  std::vector<uint8_t> axes;        // For multi-axis rotation: which of a Position's three each pair turns with.
};

// One layer's settings.
struct AttentionForm {
  LayerCache cache;  // Its group is not read.
  size_t heads;
  float scale;
  bool causal = true;               // If not, a query sees all of its run's positions, but for the two limits below.
  float softcap = 0;                // 0 for none.
  size_t window = 0;                // How many positions a query sees up to its own, which counts; 0 for all.
  std::optional<size_t> lookahead;  // How many after its own, if it is not causal; none for all.
  std::span<const float> sinks;     // Optional: each head's score for a position whose value is zeros.
  std::optional<RelativeBias> bias;
};

// The heads of row r lie side by side from data + r * stride.
struct HeadRows {
  const float* data = nullptr;
  size_t stride = 0;
};

// Consecutive rows of one sequence. Where their positions matter, they are the last of `length`.
struct RowRun {
  size_t first_row, rows;
  size_t length;  // The positions in `pages`.
  LayerPages pages;
  const RotaryTable* rotary = nullptr;  // Optional; it covers `length`.
  const Spans* spans = nullptr;         // Optional; a causal query in one of them may see further.
};

// Writes the rows' keys and values to their pages. The runs are in the order of their rows.
void store_rows(const kernels::Kernels& kernels, Workers& workers, const LayerCache& cache,
                std::span<const RowRun> runs, HeadRows keys, HeadRows values);

// Writes [rows, heads * head_size] to `output`. If there are keys and values, it stores them first. It uses the
// frame's temporary memory.
void attend_rows(Frame& frame, const AttentionForm& form, std::span<const RowRun> runs, HeadRows queries, float* output,
                 HeadRows keys = {}, HeadRows values = {});

}  // namespace ortgen
