// Between the rectangular batches that callers see and the rows that the model sees.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "generation/generator_params.h"

namespace ortgen {

using TokenGrid = std::vector<std::vector<int32_t>>;

struct PromptBatch {
  TokenGrid rows;  // Without padding.
  size_t width;    // With it.
};

// Divides a flat prompt into `batch_size` rows and strips each row's trailing pads. A lone row has no padding, whatever
// it ends in. Throws ArgumentError for an empty row or an id outside the vocabulary.
PromptBatch unpad(Prompts prompts, size_t batch_size, const Model& model);

// Pads the rows on the right to the longest, or to `min_width`.
TokenGrid pad(TokenGrid rows, int32_t pad_token, size_t min_width = 0);

}  // namespace ortgen
