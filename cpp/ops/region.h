// What one of our graph nodes does: a list of operations over [rows, width] float matrices, up to a whole model.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "ops/batch_plan.h"
#include "ops/mapped_memory.h"
#include "ops/workers.h"

namespace ortgen {

class LowRankAdapter;  // ops/low_rank.h

// A matrix that a region is given or computes.
struct Value {
  size_t width;
  bool selected = false;  // It has only the rows that need logits, not one for every token.
  size_t buffer = 0;      // Values that are never live together may share one.
};

// Memory that regions reuse from one run to the next.
struct Scratch {
  MappedMemory buffers;
  MappedMemory temporary;  // For use within one operation.
  MappedMemory pages;      // Likewise, for the keys and values of attention that has no cache.
  MappedMemory low_rank;   // Likewise, for what adapters add to products.
  std::vector<float*> addresses;

  // Keeps what is small, since touching fresh memory would slow down every short request.
  void release() {
    for (MappedMemory* memory : {&buffers, &temporary, &pages, &low_rank}) {
      if (memory->size() > size_t{4} << 20) memory->release();
    }
  }
};

// One execution of a region.
struct Frame {
  const kernels::Kernels& kernels;
  Workers& workers;
  Scratch& scratch;
  size_t all_rows;
  size_t selected_rows = 0;
  const BatchPlan* plan = nullptr;                  // Set for every operation that reads one: see OperationKind.
  const LowRankAdapter* default_adapter = nullptr;  // For the sequences that have none of their own.

  size_t rows(const Value& value) const { return value.selected ? selected_rows : all_rows; }
  float* row(const Value& value, size_t index = 0) const {
    return scratch.addresses[value.buffer] + index * value.width;
  }
};

// Writes every element of its output, and no other value.
using Operation = std::function<void(Frame& frame, const Value& output)>;

struct Region {
  // The buffers are numbered in this order. Only those in the middle lie in scratch memory.
  std::vector<Value> inputs;
  std::vector<Value> buffers;
  Value output;

  std::vector<std::pair<Operation, Value>> operations;  // Each with its output.
  bool needs_plan = false;

  // The caller has checked the sizes of the inputs and the output against the frame's rows.
  void execute(Frame& frame, std::span<const float* const> input_data, float* output_data) const;
};

}  // namespace ortgen
