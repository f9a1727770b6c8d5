// The seam between graphs and generation. Nothing above it sees padding, masks or a cache layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/roaming_array.h"

namespace ortgen {

class RunContext;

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
};

// New tokens for one sequence.
struct Feed {
  Sequence* sequence;
  std::span<const int32_t> tokens;  // Not empty; inside the vocabulary.
  size_t logit_rows;                // Logits are wanted after this many of the last tokens; may be 0.
};

// Safe to call from several threads, on different sequences.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual std::unique_ptr<Sequence> create_sequence() = 0;
  // Appends each feed to its sequence (no sequence twice), and returns [sum of logit_rows, vocabulary] in feed order.
  // If it throws, every sequence is as it was.
  virtual RoamingArray<float> forward(std::span<const Feed> feeds, RunContext& context) = 0;
};

}  // namespace ortgen
