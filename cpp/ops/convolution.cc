// A short causal convolution. Its state is the last inputs, as [taps - 1, channels], and its record is one input.
#include "kernels/recurrence.h"
#include "ops/expect.h"
#include "ops/operations.h"
#include "ops/segment_state.h"

namespace ortgen {
namespace {

// Small enough that a task's weights and inputs stay in the CPU's first cache.
constexpr size_t kTaskChannels = 512;

struct Convolution {
  Value input;
  kernels::ConvolutionArgs args;
  std::shared_ptr<const std::vector<float>> weights;
  StatePart part;

  void operator()(Frame& frame, const Value& output) const {
    const auto& segments = frame.plan->segments();
    const size_t pieces = kernels::ceil_div(args.channels, kTaskChannels);
    const std::vector<float> zeros(std::ranges::all_of(segments, has_start) ? 0 : args.channels);
    frame.workers.for_each(pieces * segments.size(), [&](size_t task) {
      const size_t first = task / segments.size() * kTaskChannels;
      run(frame, segments[task % segments.size()], {first, std::min(first + kTaskChannels, args.channels)},
          zeros.data(), output);
    });
  }

  static bool has_start(const BatchPlan::Segment& segment) { return segment.state->start != nullptr; }

  void run(Frame& frame, const BatchPlan::Segment& segment, kernels::Range channels, const float* zeros,
           const Value& output) const {
    const SegmentState& state = *segment.state;
    const size_t kept = args.taps - 1, earlier = kept + state.journal.size();
    // Counted from the oldest in the state, through the journal and the segment.
    const auto input_at = [&](size_t index) -> const float* {
      if (index >= earlier) return frame.row(input, segment.first_row + index - earlier);
      if (index >= kept) return part.in_record(state.journal[index - kept]);
      return state.start ? part.in_state(state.start) + index * args.channels : zeros;
    };
    const auto copy = [&](size_t index, float* to) {
      std::copy(input_at(index) + channels.begin, input_at(index) + channels.end, to + channels.begin);
    };
    for (size_t row = 0; row < segment.rows; ++row) {
      const float* inputs[kernels::kMaxTaps];
      for (size_t tap = 0; tap < args.taps; ++tap) inputs[tap] = input_at(earlier - kept + row + tap);
      frame.kernels.convolve(args, inputs, channels, frame.row(output, segment.first_row + row));
    }
    for (const SegmentState::Stop& stop : state.stops) {
      for (size_t i = 0; i < kept; ++i)
        copy(earlier - kept + stop.rows + i, part.in_state(stop.data) + i * args.channels);
    }
    for (size_t i = 0; i < state.records.size(); ++i)
      copy(earlier + segment.rows - state.records.size() + i, part.in_record(state.records[i]));
  }
};

}  // namespace

Operation build_convolution(const OperationSpec& spec) {
  const size_t channels = spec.width, taps = spec.fields.at("taps");
  if (taps < 2 || taps > kernels::kMaxTaps)
    throw ModelError("a convolution must have from 2 to ", kernels::kMaxTaps, " taps, not ", taps);
  expect_size("columns in a convolution's input", spec.reads.at(0).width, channels);
  const auto by_channel = spec.weights.floats(spec.fields.at("weight")),
             bias = spec.weights.floats(spec.fields.at("bias"));
  expect_size("convolution weights", by_channel.size(), channels * taps);
  if (bias.data()) expect_size("convolution biases", bias.size(), channels);

  const auto by_tap = std::make_shared<std::vector<float>>(by_channel.size());
  for (size_t i = 0; i < by_channel.size(); ++i) (*by_tap)[i % taps * channels + i / taps] = by_channel[i];
  return Convolution{spec.reads[0],
                     {channels, taps, by_tap->data(), bias.data(), activation_named(spec.fields.at("activation"))},
                     by_tap,
                     spec.cache.add_state((taps - 1) * channels, channels)};
}

}  // namespace ortgen
