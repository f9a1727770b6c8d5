// One pass as the tensors that a graph from ortgen/tuning/emit_device.py takes and gives.
#pragma once

#include <string>
#include <vector>

#include "decoders/paged/backend.h"
#include "model/graph_inputs.h"
#include "model/model.h"

namespace ortgen {

inline const std::string kLogitsOutput = "ortgen.logits";        // float32 [logit rows, vocabulary]
inline const std::string kShortlistOutput = "ortgen.shortlist";  // float32 [logit rows, 3 * size]
inline const std::string kBoundsInput = "ortgen.bounds";         // PagedAttention's attention_metadata, on the host.

struct PassShape {
  size_t rows;          // At least the number of feeds. The others are fillers of one token.
  size_t blocks;        // The width of the block table.
  size_t least_blocks;  // Some sequence has at least this many. CUDA splits long sequences' attention, if it is told.

  // One of a few shapes that hold this one. Providers record a graph, or build a plan, for each shape of a decode step.
  PassShape rounded() const;

  auto operator<=>(const PassShape&) const = default;
};

struct DevicePass {
  // If the model's rotary tables switch at some length, the feeds all end on one side of it.
  DevicePass(const Model& model, std::span<const Feed> feeds, std::span<const BlockTable> tables, PassShape shape);

  // `shortlists` is the graph's output.
  Logits results(const HostTensor& shortlists, Buffer logits, size_t vocab_size) const;

  std::vector<NamedTensor> inputs;
  HostTensor bounds;
  size_t graph_rows;                // Of the graph's outputs.
  std::vector<float> temperatures;  // Of their first rows, which are those that the feeds asked for.
};

}  // namespace ortgen
