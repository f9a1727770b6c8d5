// The seam between graphs and generation. Nothing above it sees padding, masks or a cache layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/roaming_array.h"
#include "runtime/tensor.h"

namespace ortgen {

class RunContext;
struct Clip;

enum class CachePart { kKeys, kValues };

// The cached state of one row of tokens. Destroying it frees that state. It must not outlive its decoder, and is used
// by one thread at a time.
class Sequence {
 public:
  virtual ~Sequence() = default;
  // The number of tokens fed so far.
  virtual size_t length() const = 0;
  // A sequence with the same tokens, which then goes its own way.
  virtual std::unique_ptr<Sequence> fork() = 0;
  // Keeps the first `length` tokens, at most length().
  virtual void truncate(size_t length) = 0;
  // A copy of one layer's cache as [kv_heads, length(), head_size], of the type it is stored in. Throws ArgumentError
  // if there is no such layer.
  virtual HostTensor read_cache(size_t layer, CachePart part) const = 0;
};

// New tokens for one sequence.
struct Feed {
  Sequence* sequence;
  std::span<const int32_t> tokens;  // Not empty; inside the vocabulary.
  size_t logit_rows;                // Logits are wanted after this many of the last tokens; may be 0.
  Clip* clip = nullptr;             // The sequence's audio, the same in all its feeds. Only Whisper needs one.
};

// What a scheduler needs to keep to a memory budget.
struct CacheCosts {
  size_t bytes_per_token;  // 0 if the graph has no cache.
  size_t block_size;       // A sequence takes memory in multiples of this many tokens.
};

// Safe to call from several threads, on different sequences.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual std::unique_ptr<Sequence> create_sequence() = 0;
  // Appends each feed to its sequence (no sequence twice), and returns [sum of logit_rows, vocabulary] in feed order.
  // If it throws, every sequence is as it was.
  virtual RoamingArray<float> forward(std::span<const Feed> feeds, RunContext& context) = 0;
  virtual CacheCosts cache_costs() const = 0;
  // The cache memory that live sequences hold.
  virtual size_t cache_bytes_in_use() const = 0;
};

}  // namespace ortgen
