#include "ops/routine.h"

#include "ops/expect.h"

namespace ortgen {

Value Routine::add_input(size_t width) {
  expect_width("an input's width", width);
  if (!steps_.empty()) throw ModelError("a routine's inputs must come before its steps");
  return values_.emplace_back(Value{values_.size(), width, false});
}

Value Routine::add_step(std::span<const Value> reads, size_t width, Step step) {
  expect_width("a step's width", width);
  const bool selected = !reads.empty() && reads[0].selected;
  for (const Value& read : reads) {
    if (read.index >= values_.size() || values_[read.index].width != read.width ||
        values_[read.index].selected != selected)
      throw ModelError("a step reads a value from another routine, or values with different rows");
  }
  steps_.push_back(std::move(step));
  return values_.emplace_back(Value{values_.size(), width, selected});
}

Value Routine::add_paged_step(std::span<const Value> reads, size_t width, bool selects, Step step) {
  if (!reads.empty() && reads[0].selected) throw ModelError("a step that follows the plan needs every token's row");
  add_step(reads, width, std::move(step));
  paged_ = true;
  values_.back().selected = selects;
  return values_.back();
}

const Value& Routine::output() const {
  if (steps_.empty()) throw ModelError("a routine has no steps");
  return values_.back();
}

void Routine::run(Frame& frame, std::span<const float* const> inputs, float* output) const {
  const auto inner = std::span(values_).subspan(inputs.size(), steps_.size() - 1);
  const auto floats = [&](const Value& value) {
    return kernels::round_up(frame.rows(value) * value.width, kernels::kPanel);
  };
  size_t total = 0;
  for (const Value& value : inner) total += floats(value);
  float* next = frame.scratch.values.room_for<float>(total);

  std::vector<float*>& addresses = frame.scratch.addresses;
  addresses.clear();
  for (const float* input : inputs) addresses.push_back(const_cast<float*>(input));  // Steps write only their output.
  for (const Value& value : inner) {
    addresses.push_back(next);
    next += floats(value);
  }
  addresses.push_back(output);

  for (size_t i = 0; i < steps_.size(); ++i) {
    const Value& computed = values_[inputs.size() + i];
    if (frame.rows(computed) > 0) steps_[i](frame, computed);
  }
}

}  // namespace ortgen
