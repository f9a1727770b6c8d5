// One run of a stock graph: its token, mask and position inputs, and the logits that are taken from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "model/graph_contract.h"

namespace ortgen {

class GraphCall;

// Consecutive tokens of one feed.
struct Piece {
  size_t feed;
  std::span<const int32_t> tokens;
  size_t logit_rows;        // Logits are wanted after this many of the last tokens,
  size_t first_result;      // and go to these rows of the result.
  size_t position = 0;      // Of the first token.
  size_t first_column = 0;  // Where the row starts in the mask; before it are pads.
};

// What all the passes of one forward call write to.
struct Results {
  Results(std::span<const Feed> feeds, size_t vocab_size, const std::shared_ptr<Device>& device, RunContext& context);

  RunContext& context;
  std::vector<size_t> first_rows;  // For each feed.
  RoamingArray<float> logits;
};

struct NamedTensor {
  const std::string* name;
  HostTensor tensor;
};

// A batch with one piece in each row. Shorter pieces are padded on the right.
class Pass {
 public:
  // The mask is as wide as the rows need, or `mask_width` if that is more.
  Pass(const GraphContract& contract, std::vector<Piece> rows, size_t mask_width = 0);

  // Every input but the cache and the context's own.
  std::vector<NamedTensor> inputs() const;
  // Adds those inputs and the outputs other than the cache to `call`, runs it and fills in `results`.
  void run(GraphCall& call, const Session& session, Results& results) const;
  // Copies the wanted rows of `logits`, which has this shape and is in `owner`'s memory.
  void take_logits(DevicePointer logits, const Shape& shape, const std::shared_ptr<Device>& owner,
                   Results& results) const;

 private:
  Shape batch_shape(const TensorInfo& input, size_t columns) const;
  std::vector<int64_t> wanted_positions() const;
  std::vector<NamedTensor> rows_of_context_inputs(const Results& results, const Session& session) const;
  void record(const std::string& name, const HostTensor& output, RunContext& context) const;

  const GraphContract& contract_;
  std::vector<Piece> rows_;
  size_t width_ = 0;
  size_t mask_width_;
};

}  // namespace ortgen
