// The kernels of one instruction set. None allocates, and a row's result never depends on the rows beside it: every
// sum runs in an order fixed by the row alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/page.h"

namespace ortgen::kernels {

enum class Activation { kNone, kSilu, kGelu, kGeluTanh, kSigmoid, kTanh, kRelu };

// A quantisation block: 32 activations at int8.
struct QuantisedBlock {
  int8_t values[kBlock];
  float scale;
  // Multiples of the values' sum, which stand in for subtracting a zero point from every weight.
  float negated_sum;
  int32_t int4_bias;  // -8 * sum
  int32_t int8_bias;  // -128 * sum
};

// The size of one row of what multiplies `matrix`.
constexpr size_t input_row_bytes(const Matrix& matrix) {
  return matrix.quantised() ? matrix.blocks() * sizeof(QuantisedBlock) : matrix.inputs * sizeof(float);
}

struct Projection {
  Matrix matrix;
  const float* bias = nullptr;  // Padded to whole panels.
};

// output = activation(input x main + main_addend) * (input x multiplier + multiplier_addend) + residual
struct LinearArgs {
  const Projection* main;
  const Projection* multiplier;  // Optional; of the same shape and format.
  Activation activation;
  const void* input;      // [rows, blocks] QuantisedBlock for a quantised matrix, else [rows, inputs] float
  const float* residual;  // Optional; as the output.
  float* output;          // [rows, outputs]
  size_t stride = 0;      // Between the output's rows, if they are part of wider ones.
  const float* main_addend = nullptr;  // Both optional; as the output.
  const float* multiplier_addend = nullptr;
};

// `linear` is quickest on this many rows and panels, or on multiples of them.
inline constexpr size_t kRowUnit = 24, kPanelUnit = 2;
// It unpacks weights once for this many rows.
inline constexpr size_t kHeldRows = 4 * kRowUnit;

struct NormArgs {
  size_t width;
  const float* weight;
  const float* bias;  // Optional.
  float epsilon;
  bool subtract_mean;  // Layer norm if set, else RMS norm.
};

// gate * sigmoid(alpha * gate) * (up + beta), with the gate at most `limit`, and up within it on both sides.
struct SwigluArgs {
  float alpha, beta, limit;
};

struct RotaryArgs {
  size_t head_size;
  size_t pairs;  // The first 2 * pairs values of a head are rotated.
  bool interleaved;
  const float* cos;  // [pairs], at the token's position
  const float* sin;
};

// Attention is summed over spans of this many positions, counted from position 0, which are then merged in order.
// So the spans may run on different threads without changing a bit of the result.
inline constexpr size_t kSpanTokens = 256;
inline constexpr float kNoScore = -0x1p126f;  // Below any score, and finite.

// Some queries of one sequence, against one KV head.
struct AttendArgs {
  PageFormat format;
  const std::byte* pages;  // The head's page in block 0.
  size_t block_bytes;
  const int32_t* blocks;  // The sequence's block table.
  float softcap;          // 0 for none.
  const float* queries;   // [count, format.width()], rotated, scaled and prepared
  size_t count;
  const Range* visible;  // The positions each query attends to; both ends rise with the query.
  // Optional: for each query, the kSpanTokens numbers to add to its scores in the span at hand, after any cap.
  const float* const* biases = nullptr;
};

// In recurrence.h.
struct ConvolutionArgs;
struct DeltaArgs;
struct DeltaUpdate;

struct Kernels {
  const char* name;

  void (*quantise)(const float* row, size_t width, QuantisedBlock* blocks);
  void (*linear)(const LinearArgs& args, Range rows, Range panels);

  void (*normalise)(const NormArgs& args, const float* input, float* output);
  void (*activate)(Activation activation, const float* input, size_t count, float* output);
  void (*add)(const float* left, const float* right, size_t count, float* output);
  void (*multiply)(const float* left, const float* right, size_t count, float* output);
  // left + right * scale
  void (*add_scaled)(const float* left, const float* right, float scale, size_t count, float* output);
  void (*swiglu)(const SwigluArgs& args, const float* gate, const float* up, size_t count, float* output);

  void (*rotate)(const RotaryArgs& args, const float* head, float scale, float* output);
  void (*store)(PageFormat format, const float* key, const float* value, std::byte* page, size_t slot);
  // In place, on format.width() floats of which the first head_size are set.
  void (*prepare_query)(PageFormat format, float* query);
  // Merges one span into each query's total. A total starts as zeros, with kNoScore as its largest score.
  void (*attend)(const AttendArgs& args, size_t span, float* totals);
  // Adds the next span's partial result to the total.
  void (*merge)(PageFormat format, const float* partial, float* total);
  void (*finish)(PageFormat format, const float* total, float* output);

  // `inputs` has a row for each tap.
  void (*convolve)(const ConvolutionArgs& args, const float* const* inputs, Range channels, float* output);
  // Takes a strip through one row or more; `from` may be `to`. `corrections`, as [rows, 16], is optional.
  void (*run_delta)(const DeltaArgs& args, Range rows, const float* from, float* to, float* corrections);
  // Changes a strip exactly as run_delta did.
  void (*replay_delta)(const DeltaUpdate& update, size_t key_size, const float* from, float* to);

  float (*max_value)(const float* values, size_t count);
  size_t (*argmax)(const float* values, size_t count);
  float (*exp_shifted)(const float* values, size_t count, float shift, float scale, float* output);
};

}  // namespace ortgen::kernels
