// What one of our graph nodes does: a list of steps over [rows, width] float matrices, up to a whole layer.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "ops/batch_plan.h"
#include "ops/mapped_memory.h"
#include "ops/workers.h"

namespace ortgen {

// A matrix that a routine is given or computes.
struct Value {
  size_t index;
  size_t width;
  bool selected;  // It has only the rows that need logits, not one for every token.
};

// Memory that routines reuse from one run to the next.
struct Scratch {
  MappedMemory values;
  MappedMemory step;  // For use within one step.
  std::vector<float*> addresses;
  BatchPlan plan;
};

// One run of a routine.
struct Frame {
  const kernels::Kernels& kernels;
  Workers& workers;
  Scratch& scratch;
  size_t all_rows;
  size_t selected_rows = 0;
  std::byte* pool = nullptr;  // These and scratch.plan are set only in a paged graph.
  size_t block_bytes = 0;

  size_t rows(const Value& value) const { return value.selected ? selected_rows : all_rows; }
  float* row(const Value& value, size_t index = 0) const {
    return scratch.addresses[value.index] + index * value.width;
  }
};

class Routine {
 public:
  using Step = std::function<void(Frame& frame, const Value& output)>;

  // Inputs come before any step.
  Value add_input(size_t width);
  // Throws ModelError unless the values that the step reads are this routine's, with the same rows.
  Value add_step(std::span<const Value> reads, size_t width, Step step);
  // A step that reads the plan, and so runs only in a paged graph.
  Value add_paged_step(std::span<const Value> reads, size_t width, bool selects, Step step);

  std::span<const Value> inputs() const { return std::span(values_).first(values_.size() - steps_.size()); }
  // What the last step computes.
  const Value& output() const;
  bool paged() const { return paged_; }

  // The caller has checked the sizes of `inputs` and `output` against the frame's rows.
  void run(Frame& frame, std::span<const float* const> inputs, float* output) const;

 private:
  std::vector<Value> values_;
  std::vector<Step> steps_;
  bool paged_ = false;
};

}  // namespace ortgen
