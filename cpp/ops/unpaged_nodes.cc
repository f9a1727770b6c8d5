#include "ops/unpaged_nodes.h"

#include <cstring>
#include <utility>

#include "ops/expect.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace ortgen {
namespace {

class BorrowedWorkers final : public Workers {
 public:
  BorrowedWorkers(Ort::KernelContext context, size_t threads) : context_(context), threads_(threads) {}
  size_t threads() const override { return threads_; }
#ifdef __SANITIZE_THREAD__
  // ThreadSanitizer cannot see into ONNX Runtime, so it is told that tasks follow the call and precede its return.
  void dispatch(const Job& job) override {
    struct Watched {
      const Job& job;
      char start = 0, end = 0;  // Only their addresses matter.
    } watched{job};
    const auto call = [](void* state, size_t task) {
      auto* own = static_cast<Watched*>(state);
      __tsan_acquire(&own->start);
      own->job.call(own->job.state, task);
      __tsan_release(&own->end);
    };
    __tsan_release(&watched.start);
    context_.ParallelFor(call, job.tasks, 0, &watched);
    __tsan_acquire(&watched.end);
  }
#else
  void dispatch(const Job& job) override { context_.ParallelFor(job.call, job.tasks, 0, job.state); }
#endif

 private:
  Ort::KernelContext context_;
  size_t threads_;
};

template <class T>
std::span<const T> elements(Ort::ConstValue tensor) {
  return {tensor.GetTensorData<T>(), tensor.GetTensorSizeInBytes() / sizeof(T)};
}

// That of the node's input `index`, which is the region's first, with the width of the region's output.
std::vector<int64_t> output_shape(const Region& region, Ort::KernelContext context, size_t index) {
  if (region.inputs.empty()) throw ModelError("a node names a region that has no input");
  std::vector<int64_t> shape = context.GetInput(index).GetTensorTypeAndShapeInfo().GetShape();
  expect_size("columns in a region's input", shape.empty() ? 0 : shape.back(), region.inputs[0].width);
  shape.back() = static_cast<int64_t>(region.output.width);
  return shape;
}

BatchPlan plan_segments(std::span<const int64_t> mask, size_t segments, size_t padded) {
  if (!mask.empty()) expect_size("values in the attention mask", mask.size(), segments * padded);
  BatchPlan plan;
  for (size_t i = 0; i < segments; ++i) {
    const auto row = mask.empty() ? mask : mask.subspan(i * padded, padded);
    const size_t rows = padded - std::ranges::count(row, 0);
    if (rows == 0 || !std::ranges::is_sorted(row, std::greater()))
      throw ModelError("each row of an encoder's batch must be tokens, and then any padding");
    plan.add({.rows = rows, .logit_rows = 1});
  }
  return plan;
}

// From [segments, padded, width] to [plan.rows(), width].
void strip_padding(const BatchPlan& plan, size_t padded, size_t width, const float* from, float* to) {
  for (const BatchPlan::Segment& segment : plan.segments()) {
    std::copy_n(from, segment.rows * width, to + segment.first_row * width);
    from += padded * width;
  }
}

// The reverse, in place, with zeros for padding. Rows only move towards the end, so the last go first.
void restore_padding(const BatchPlan& plan, size_t padded, size_t width, float* data) {
  for (size_t index = plan.segments().size(); index-- > 0;) {
    const BatchPlan::Segment& segment = plan.segments()[index];
    float* to = data + index * padded * width;
    std::memmove(to, data + segment.first_row * width, segment.rows * width * sizeof(float));
    std::fill(to + segment.rows * width, to + padded * width, 0.0f);
  }
}

}  // namespace

std::vector<const float*> region_inputs(const Region& region, Ort::KernelContext context, size_t rows, size_t first) {
  expect_size("inputs to a region", context.GetInputCount(), first + region.inputs.size());
  std::vector<const float*> inputs;
  for (const Value& value : region.inputs) {
    const auto input = elements<float>(context.GetInput(first + inputs.size()));
    expect_size("values in a region's input", input.size(), rows * value.width);
    inputs.push_back(input.data());
  }
  return inputs;
}

void UnpagedNodes::compute_rows(const Region& region, Ort::KernelContext context) {
  if (region.needs_plan) throw ModelError("a Region node names a region that needs a batch plan");
  const std::vector<int64_t> shape = output_shape(region, context, 0);
  const size_t rows = elements<float>(context.GetInput(0)).size() / region.inputs[0].width;
  const std::vector<const float*> inputs = region_inputs(region, context, rows);

  BorrowedWorkers workers(context, threads_);
  const std::shared_ptr<Memory> memory = borrow_memory();
  Frame frame{kernels_, workers, memory->scratch, rows};
  region.execute(frame, inputs, context.GetOutput(0, shape).GetTensorMutableData<float>());
}

void UnpagedNodes::compute_segments(const Region& region, Ort::KernelContext context) {
  std::vector<int64_t> shape = output_shape(region, context, 1);
  expect_size("axes in an encoder's activations", shape.size(), 3);
  const size_t segments = shape[0], padded = shape[1];
  const BatchPlan plan = plan_segments(elements<int64_t>(context.GetInput(0)), segments, padded);
  std::vector<const float*> inputs = region_inputs(region, context, segments * padded, 1);

  const std::shared_ptr<Memory> memory = borrow_memory();
  const bool has_padding = plan.rows() < segments * padded;
  if (has_padding) {
    size_t columns = 0;
    for (const Value& input : region.inputs) columns += input.width;
    float* next = memory->stripped.room_for<float>(plan.rows() * columns);
    for (size_t i = 0; i < inputs.size(); next += plan.rows() * region.inputs[i++].width)
      strip_padding(plan, padded, region.inputs[i].width, std::exchange(inputs[i], next), next);
  }
  if (region.output.selected) shape.erase(shape.begin() + 1);
  float* output = context.GetOutput(0, shape).GetTensorMutableData<float>();

  BorrowedWorkers workers(context, threads_);
  Frame frame{kernels_, workers, memory->scratch, plan.rows(), plan.logit_rows(), &plan};
  region.execute(frame, inputs, output);
  if (has_padding && !region.output.selected) restore_padding(plan, padded, region.output.width, output);
}

void UnpagedNodes::release_scratch() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

std::shared_ptr<UnpagedNodes::Memory> UnpagedNodes::borrow_memory() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    idle_.reserve(idle_.capacity() + 1);  // So that giving it back cannot throw.
    idle_.push_back(std::make_unique<Memory>());
  }
  Memory* taken = idle_.back().release();
  idle_.pop_back();
  lock.unlock();
  return {taken, [this](Memory* memory) {
            const std::scoped_lock returning(mutex_);
            idle_.emplace_back(memory);
          }};
}

}  // namespace ortgen
