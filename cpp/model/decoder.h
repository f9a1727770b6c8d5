// The seam between graphs and generation. Nothing above it sees padding, masks or a cache layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "model/cache_costs.h"
#include "model/logits.h"
#include "runtime/tensor.h"

namespace ortgen {

class Conditioning;
class RunContext;

// Null for none.
using SharedConditioning = std::shared_ptr<const Conditioning>;

enum class CachePart { kKeys, kValues };

// The cached state of one row of tokens. Destroying it frees that state. It must not outlive its decoder, and is used
// by one thread at a time.
class Sequence {
 public:
  explicit Sequence(SharedConditioning conditioning) : conditioning_(std::move(conditioning)) {}
  virtual ~Sequence() = default;

  const SharedConditioning& conditioning() const { return conditioning_; }
  // Goes on under another, which agrees with its own on all the tokens that it holds: see agreed_length.
  virtual void continue_under(SharedConditioning conditioning) { conditioning_ = std::move(conditioning); }
  // The number of tokens fed so far.
  virtual size_t length() const = 0;
  // A sequence with the same conditioning and tokens, which then goes its own way.
  virtual std::unique_ptr<Sequence> fork() = 0;
  // Keeps at most the first `length` tokens, and returns how many. That may be fewer than was asked, as when a state
  // can only go back to a snapshot; the caller then feeds the rest again. Asking for all of them keeps all.
  virtual size_t truncate(size_t length) = 0;
  // A hint that it, or a fork, may be truncated to `length`, now or once it is that long. A sequence that cannot go
  // back to every length then keeps what that takes, for a few such marks.
  virtual void mark(size_t /*length*/) {}
  // A copy of one layer's cache as [kv_heads, length(), head_size], of the type it is stored in, with zeros for what a
  // window has freed. Only layers that have a cache are counted. Throws ArgumentError if there is no such layer.
  virtual HostTensor read_cache(size_t layer, CachePart part) const = 0;

 private:
  SharedConditioning conditioning_;
};

// New tokens for one sequence.
struct Feed {
  Sequence* sequence;
  std::span<const int32_t> tokens;  // Not empty; inside the vocabulary. They end in no bidirectional span.
  size_t logit_rows;                // Logits are wanted after this many of the last tokens; may be 0.
  float temperature = 1;            // For their shortlists. Above 0.
};

// Safe to call from several threads, on different sequences.
class Decoder {
 public:
  virtual ~Decoder() = default;
  // `conditioning` has passed Model::check_conditioning.
  virtual std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) = 0;
  // Appends each feed to its sequence (no sequence twice), and returns [sum of logit_rows, vocabulary] in feed order.
  // If it throws, each sequence has been asked to truncate to the length that it had.
  virtual Logits forward(std::span<const Feed> feeds, RunContext& context) = 0;
  virtual CacheCosts cache_costs() const = 0;
  // Sequences will soon hold this many tokens in all. A decoder whose cache is costly to grow makes room now.
  virtual void expect_tokens(size_t) {}
  // Gives back to the system the memory that no sequence holds, unless a pass is under way.
  virtual void release_spare_memory() {}
  // The cache memory that live sequences hold.
  virtual size_t cache_bytes_in_use() const = 0;
};

}  // namespace ortgen
