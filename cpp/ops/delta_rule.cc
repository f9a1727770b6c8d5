// Linear attention by the gated delta rule, and the gate that decays its state. kernels/recurrence.h has the
// arithmetic.
//
//   state:  for each head, its strips.
//   record: for each head, the correction (padded to whole strips), the key and the factor.
#include <cmath>

#include "kernels/recurrence.h"
#include "ops/expect.h"
#include "ops/operations.h"
#include "ops/segment_state.h"

namespace ortgen {
namespace {

using kernels::kPanel;

// A factor below e to this power leaves nothing of a state but denormal numbers, which are slow.
constexpr float kLeastDecay = -50;
alignas(64) constexpr float kZeroStrip[kernels::kMaxKeySize * kPanel] = {};

struct DeltaRule {
  Value queries, keys, values, decays, betas;
  size_t heads, key_heads, key_size, value_size;
  float scale;
  StatePart part;

  size_t strips() const { return kernels::ceil_div(value_size, kPanel); }
  size_t strip_floats() const { return key_size * kPanel; }
  size_t key_offset() const { return strips() * kPanel; }  // In a head's record.
  size_t record_floats() const { return kernels::round_up(key_offset() + key_size + 1, kPanel); }

  void operator()(Frame& frame, const Value& output) const {
    const auto& segments = frame.plan->segments();
    float* factors = frame.scratch.temporary.room_for<float>(heads * frame.all_rows);
    // By head first, so that a long segment is shared between the threads.
    frame.workers.for_each(heads * segments.size(), [&](size_t task) {
      const size_t head = task / segments.size();
      const BatchPlan::Segment& segment = segments[task % segments.size()];
      run_head(frame, segment, head, factors + head * frame.all_rows + segment.first_row, output);
    });
  }

  void run_head(Frame& frame, const BatchPlan::Segment& segment, size_t head, float* factors,
                const Value& output) const {
    for (size_t row = 0; row < segment.rows; ++row) {
      const float decay = frame.row(decays, segment.first_row + row)[head];
      factors[row] = decay < kLeastDecay ? 0 : std::exp(decay);
    }
    const auto from_column = [&](const Value& value, size_t column) {
      return kernels::DeltaArgs::Rows{frame.row(value, segment.first_row) + column, value.width};
    };
    const size_t key_column = head / (heads / key_heads) * key_size;
    kernels::DeltaArgs args{.key_size = key_size,
                            .queries = from_column(queries, key_column),
                            .keys = from_column(keys, key_column),
                            .factors = {factors, 1},
                            .betas = from_column(betas, head),
                            .scale = scale,
                            .output_stride = output.width};
    for (size_t strip = 0; strip < strips(); ++strip) {
      const size_t column = head * value_size + strip * kPanel;
      args.columns = std::min(kPanel, value_size - strip * kPanel);
      args.values = from_column(values, column);
      args.output = frame.row(output, segment.first_row) + column;
      run_strip(frame.kernels, args, segment, head, strip);
    }
    const auto& records = segment.state->records;
    for (size_t i = 0, row = segment.rows - records.size(); i < records.size(); ++i, ++row) {
      float* key = part.in_record(records[i]) + head * record_floats() + key_offset();
      *std::copy_n(args.keys.data + row * args.keys.stride, key_size, key) = factors[row];
    }
  }

  void run_strip(const kernels::Kernels& kernels, kernels::DeltaArgs& args, const BatchPlan::Segment& segment,
                 size_t head, size_t strip) const {
    const SegmentState& state = *segment.state;
    const size_t place = (head * strips() + strip) * strip_floats();
    alignas(64) float working[kernels::kMaxKeySize * kPanel];
    const float* current = state.start ? part.in_state(state.start) + place : kZeroStrip;
    args.next_strip = state.start ? current + strip_floats() : kZeroStrip;
    for (const std::byte* entry : state.journal) {
      const float *record = part.in_record(entry) + head * record_floats(), *key = record + key_offset();
      kernels.replay_delta({key[key_size], key, record + strip * kPanel}, key_size, current, working);
      current = working;
    }
    size_t row = 0;
    const auto run_until = [&](size_t end, float* corrections) {
      if (end == row) return;
      kernels.run_delta(args, {row, end}, current, working, corrections);
      current = working, row = end;
    };
    for (const SegmentState::Stop& stop : state.stops) {
      run_until(stop.rows, nullptr);
      std::copy_n(current, strip_floats(), part.in_state(stop.data) + place);
    }
    float corrections[SegmentState::kMostRecords * kPanel];
    run_until(segment.rows, corrections);
    for (size_t i = 0; i < state.records.size(); ++i) {
      float* record = part.in_record(state.records[i]) + head * record_floats();
      std::copy_n(corrections + i * kPanel, kPanel, record + strip * kPanel);
    }
  }
};

float softplus(float x) { return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace

Operation build_delta_rule(const OperationSpec& spec) {
  const std::vector<Value>& reads = spec.reads;
  DeltaRule op{reads.at(0),
               reads.at(1),
               reads.at(2),
               reads.at(3),
               reads.at(4),
               spec.fields.at("heads"),
               spec.fields.at("key_heads")};
  expect_width("kv_num_heads", op.heads);
  expect_width("q_num_heads", op.key_heads);
  if (op.heads % op.key_heads) throw ModelError(op.heads, " heads cannot share ", op.key_heads, " key heads");
  op.key_size = op.keys.width / op.key_heads;
  op.value_size = spec.width / op.heads;
  if (op.key_size > kernels::kMaxKeySize)
    throw ModelError("a key may have at most ", kernels::kMaxKeySize, " values, not ", op.key_size);
  for (const Value& read : {op.queries, op.keys})
    expect_size("columns of queries or keys", read.width, op.key_heads * op.key_size);
  for (const size_t width : {op.values.width, spec.width})
    expect_size("columns of values", width, op.heads * op.value_size);
  for (const Value& read : {op.decays, op.betas}) expect_size("gates", read.width, op.heads);
  op.scale = spec.fields.at("scale");
  op.part = spec.cache.add_state(op.heads * op.strips() * op.strip_floats(), op.heads * op.record_floats());
  return op;
}

Operation build_decay(const OperationSpec& spec) {
  const Value input = spec.reads.at(0);
  const auto bias = spec.weights.floats(spec.fields.at("bias")), scale = spec.weights.floats(spec.fields.at("scale"));
  for (const size_t width : {input.width, bias.size(), scale.size()}) expect_size("decay rates", width, spec.width);
  return [=](Frame& frame, const Value& output) {
    constexpr size_t kCost = 32;  // Of one number, against a plain pass over it.
    frame.workers.for_each_row(frame.rows(output), kCost * output.width, [&](size_t row) {
      for (size_t i = 0; i < output.width; ++i)
        frame.row(output, row)[i] = scale[i] * softplus(frame.row(input, row)[i] + bias[i]);
    });
  };
}

}  // namespace ortgen
