// One run of a dense graph over some of a pass's tokens, and the logits that are taken from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "model/graph_call.h"
#include "model/graph_inputs.h"

namespace ortgen {

// Consecutive tokens of one feed.
struct Chunk {
  size_t feed;
  std::span<const int32_t> tokens;
  size_t logit_rows;        // Logits are wanted after this many of the last tokens,
  size_t first_result;      // and go to these rows of the result.
  size_t position = 0;      // Of the first token.
  size_t first_column = 0;  // Where the row starts in the mask; before it are pads.
  const Spans* spans = nullptr;
};

// What all the runs of one pass write to.
struct Results {
  Results(std::span<const Feed> feeds, size_t vocab_size, const std::shared_ptr<Device>& device, RunContext& context);

  RunContext& context;
  size_t vocab_size;
  std::vector<size_t> first_rows;  // For each feed.
  RoamingArray<float> logits;
};

// A batch with one chunk in each row. Shorter chunks are padded on the right.
class PaddedBatch {
 public:
  // The mask is as wide as the rows need, or `mask_width` if that is more.
  PaddedBatch(const GraphContract& contract, std::vector<Chunk> rows, size_t mask_width = 0);

  // Every input but the cache, the conditioning and the context's own.
  std::vector<NamedTensor> inputs() const;
  // Adds those inputs and the outputs other than the cache to `call`, runs it and fills in `results`. Returns all of
  // the call's outputs.
  std::vector<Ort::Value> run(GraphCall& call, const Session& session, Results& results) const;
  // Copies the wanted rows of `logits`, which has this shape and is in `owner`'s memory.
  void take_logits(DevicePointer logits, const Shape& shape, const std::shared_ptr<Device>& owner,
                   Results& results) const;

 private:
  std::vector<NamedTensor> rows_of_context_inputs(const Results& results, const Session& session) const;
  void record(const std::string& name, const HostTensor& output, RunContext& context) const;

  const GraphContract& contract_;
  std::vector<Chunk> rows_;
  size_t width_ = 0;
  size_t mask_width_;
};

}  // namespace ortgen
