// All that decides a sequence's logits besides its tokens. That is the input of an encoder, or else an adapter and
// spans of embeddings.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "ops/segment_conditioning.h"
#include "runtime/tensor.h"

namespace Ort {
struct Value;
}

namespace ortgen {

class Model;

// Immutable, but that it remembers what the graphs derive from it, so that each tensor is computed once for all the
// sequences that share it. Safe to share between threads.
class Conditioning {
 public:
  // By the name of the input that takes each.
  using Tensors = std::map<std::string, std::shared_ptr<const Ort::Value>>;

  // `features` are for a batch of one: float32, or the int32 tokens of a source text. Throws ArgumentError if the model
  // takes no such conditioning, or the source is not one that it can read.
  Conditioning(std::shared_ptr<const Model> model, HostTensor features);
  // Throws ArgumentError unless the model takes nothing but tokens, and runs whole on our kernels.
  Conditioning(std::shared_ptr<const Model> model, std::shared_ptr<const LowRankAdapter> adapter);
  // Under the adapter of `base`, which may be null. Throws ArgumentError unless the model takes such embeddings.
  Conditioning(std::shared_ptr<const Model> model, Spans spans, const Conditioning* base);

  const Model& model() const { return *model_; }
  const HostTensor& features() const { return features_; }
  // The features of a model that reads a source text; otherwise empty.
  std::span<const int32_t> source() const;
  const Spans& spans() const { return for_operations_.spans; }
  // The memory that it holds, derived tensors included.
  size_t bytes() const;

  // Those derived so far. The first call runs `encode`, while others wait.
  std::shared_ptr<const Tensors> derived(const std::function<Tensors()>& encode) const;
  // For what a later graph derives. A tensor that is already there stays.
  void add_derived(Tensors tensors) const;

  // For a decoder that reads pages in place of those tensors. The first call runs `derive`, while others wait.
  void derive_cross_pages(const std::function<std::shared_ptr<const CrossPages>()>& derive) const;
  // For a batch plan, after that.
  const SegmentConditioning& for_operations() const { return for_operations_; }

  // For how many leading tokens sequences under the two may share a cache: SIZE_MAX for all. Null stands for none.
  friend size_t agreed_length(const Conditioning* a, const Conditioning* b);

 private:
  void merge(Tensors tensors) const;

  const std::shared_ptr<const Model> model_;  // First, so that it outlives the tensors.
  const HostTensor features_;
  const size_t hash_ = 0;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Tensors> derived_;  // Replaced, never changed, since other threads may be reading it.
  mutable SegmentConditioning for_operations_;
  mutable std::atomic<size_t> derived_bytes_ = 0;
};

// Empty for null.
const Spans& spans_of(const Conditioning* conditioning);

}  // namespace ortgen
