// LoRA adapters on the tuned path: their weights, and the terms that they add to products.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ops/region.h"
#include "ops/weights.h"

namespace ortgen {

// Adds input x down x up to a product's outputs, from a panel on.
struct LowRankUpdate {
  kernels::Projection down, up;
  size_t first_panel;
};

// It is filled first, and does not change once a sequence has it.
class LowRankAdapter {
 public:
  // Row by row.
  struct Factor {
    const float* values;
    size_t rows, columns;
  };

  // `down` is [rank, inputs], and `up` is [outputs from `column` on, rank]. If `narrow`, both are kept as bfloat16.
  void add(const std::string& product, size_t column, Factor down, Factor up, bool narrow);
  std::span<const LowRankUpdate> updates(const std::string& product) const;

 private:
  kernels::Projection pack(Factor factor, size_t zero_rows, bool narrow);

  WeightStore store_;
  std::unordered_map<std::string, std::vector<LowRankUpdate>> updates_;  // By the product's name.
};

// What the sequences' adapters add to the products of one input, in one run. Each row has its own sequence's terms.
class LowRankTerms {
 public:
  // One matrix of a product.
  struct Target {
    std::string name;
    size_t outputs;
    bool needs_room;  // The product's output cannot hold its addend meanwhile.
  };

  // Throws ModelError if an adapter does not fit a target.
  LowRankTerms(Frame& frame, const Value& input, std::span<const Target> targets);

  bool empty() const { return terms_.empty(); }
  // Room for as many floats as the input has.
  float* spare_input() const { return spare_input_; }
  // Multiplies the input's rows by every `down`, in one dispatch.
  void reduce(const float* input) const;
  // After that, sums a target's terms in one tile of `output`, or of the target's own room. Returns that whole array,
  // or null if the tile has no term. Tasks may call it at once, for different tiles.
  const float* addend(size_t target, kernels::Range rows, kernels::Range panels, float* output) const;

 private:
  struct Term {
    size_t target;
    const LowRankUpdate* update;
    kernels::Range rows;
    size_t reduced;  // Where its [rows, rank] floats are in the scratch memory.
  };

  void add_terms(const LowRankAdapter* adapter, kernels::Range rows);

  Frame& frame_;
  const size_t width_;
  const std::span<const Target> targets_;
  std::vector<Term> terms_;
  std::vector<size_t> rooms_;  // By target, like Term::reduced.
  size_t floats_ = 0;
  float* scratch_ = nullptr;
  float* spare_input_ = nullptr;
};

}  // namespace ortgen
