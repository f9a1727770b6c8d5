// Whisper's self-attention cache: the tensors that a pass returned, shared by the sequences that were in it.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "model/whisper_graph.h"

namespace ortgen {

class WhisperCache;

// One pass's cache. It is never written again, so a fork or a rewind copies nothing.
struct Presents {
  CacheTensors tensors;
  size_t rows, length;
};

// The first `length` positions of one row of a pass.
struct WhisperRow {
  std::shared_ptr<const Presents> presents;  // Null while `length` is 0.
  size_t row = 0;
  size_t length = 0;
};

struct WhisperSequence final : Sequence {
  explicit WhisperSequence(const WhisperCache& owner) : cache(owner) {}

  size_t length() const override { return state.length; }
  std::unique_ptr<Sequence> fork() override { return std::make_unique<WhisperSequence>(*this); }
  void truncate(size_t length) override;
  HostTensor read_cache(size_t layer, CachePart part) const override;

  const WhisperCache& cache;
  WhisperRow state;
};

// The past of one pass.
struct Past {
  std::vector<Buffer> buffers;  // Empty if the tensors are views of an earlier pass.
  CacheTensors tensors;
};

// Safe to use from several threads.
class WhisperCache {
 public:
  WhisperCache(const Config& config, std::shared_ptr<Device> device, ElementType type);

  // Throws ModelError unless each tensor is [rows, heads, length, head_size].
  std::shared_ptr<const Presents> keep(CacheTensors tensors, size_t rows, size_t length);
  // The rows, which are equally long, as one batch.
  Past gather(std::span<const WhisperRow> rows) const;
  HostTensor read(const WhisperRow& row, size_t layer, CachePart part) const;

  size_t bytes_per_token() const { return 2 * layers_ * heads_ * head_size_ * element_size(type_); }
  size_t bytes_in_use() const { return bytes_in_use_; }

 private:
  Shape shape(size_t rows, size_t length) const;
  Buffer copy_rows(std::span<const WhisperRow> rows, size_t tensor) const;

  const size_t layers_, heads_, head_size_;
  const std::shared_ptr<Device> device_;
  const ElementType type_;
  std::atomic<size_t> bytes_in_use_ = 0;
};

}  // namespace ortgen
