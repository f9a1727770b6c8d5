// The KV cache of one batch, in the layout that the graph takes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "decoders/dense/decoder_contract.h"
#include "model/decoder.h"

namespace ortgen {

class GraphCall;

// One buffer of [rows, heads, columns, head_size] for each cache tensor.
class CacheSlab {
 public:
  // Starts as zeros, since a masked NaN would still poison attention. Its memory is counted in `bytes_in_use`.
  CacheSlab(const DecoderContract& contract, std::shared_ptr<Device> device, size_t rows, size_t columns,
            std::atomic<size_t>& bytes_in_use);
  ~CacheSlab();
  CacheSlab(const CacheSlab&) = delete;

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }

  // Some consecutive columns of one row.
  struct Columns {
    size_t row;
    size_t column;
    size_t count;
  };
  // Copies `from` in `source`, which may be this slab, to `row`, starting at `column`.
  void copy(const CacheSlab& source, const Columns& from, size_t row, size_t column);
  HostTensor read(size_t layer, CachePart part, const Columns& columns) const;

  // Adds the present outputs for a run of `tokens` new columns, and the past inputs if the graph takes them.
  void bind(GraphCall& call, size_t tokens, bool takes_past = true);
  // After that run has succeeded, makes its present the past.
  void advance(size_t tokens);

 private:
  void reserve(Buffer& buffer, size_t bytes);
  size_t flat_row(const CacheTensor& tensor, size_t plane, size_t row, size_t head, size_t column) const;
  size_t flat_rows(const CacheTensor& tensor) const { return flat_row(tensor, tensor.planes, 0, 0, 0); }

  const DecoderContract& contract_;
  const std::shared_ptr<Device> device_;
  std::atomic<size_t>& bytes_in_use_;
  const size_t rows_;
  size_t columns_;
  std::vector<Buffer> past_;
  std::vector<Buffer> present_;  // Unused if the graph works in place.
};

}  // namespace ortgen
