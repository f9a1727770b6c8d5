// The kernels of one instruction set. None allocates, and a row's result never depends on the rows beside it: every
// sum runs in an order fixed by the row alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"

namespace ortgen::kernels {

enum class Activation { kNone, kSilu, kGelu, kGeluTanh, kSigmoid, kTanh, kRelu };

// A quantisation block: 32 activations at int8.
struct QuantisedBlock {
  int8_t values[kBlock];
  float scale;
  int32_t sum;        // Of the values: it stands in for subtracting a zero point from every weight.
  int32_t int4_bias;  // -8 * sum
};

struct Projection {
  Matrix matrix;
  const float* bias = nullptr;  // Padded to whole panels.
};

// output = activation(input x main) * (input x multiplier) + residual
struct LinearArgs {
  const Projection* main;
  const Projection* multiplier;  // Optional; of the same shape and format.
  Activation activation;
  const void* input;      // [rows, blocks] QuantisedBlock for a quantised matrix, else [rows, inputs] float
  const float* residual;  // Optional; [rows, outputs]
  float* output;          // [rows, outputs]
};

struct Range {
  size_t begin, end;
};

struct NormArgs {
  size_t width;
  const float* weight;
  const float* bias;  // Optional.
  float epsilon;
  bool subtract_mean;  // Layer norm if set, else RMS norm.
};

struct RotaryArgs {
  size_t head_size;
  size_t pairs;  // The first 2 * pairs values of a head are rotated.
  bool interleaved;
  const float* cos;  // [pairs], at the token's position
  const float* sin;
};

// A page holds one KV head of 32 positions: keys as [head_size][32], then values as [32][head_size padded to 16].
inline constexpr size_t kPageTokens = 32;
// Attention is summed over spans of this many positions, counted from position 0, which are then merged in order.
// So the spans may run on different threads without changing a bit of the result.
inline constexpr size_t kSpanTokens = 256;
inline constexpr size_t kMaxQueries = 6;

struct PageFormat {
  size_t head_size;
  bool half;  // float16, else float32

  constexpr size_t value_stride() const { return round_up(head_size, kPanel); }
  constexpr size_t bytes() const { return kPageTokens * (head_size + value_stride()) * (half ? 2 : 4); }
  // A partial result: the weighted sum of values, the largest score and the sum of weights, then padding.
  constexpr size_t partial_floats() const { return value_stride() + kPanel; }
};

// Up to kMaxQueries queries of one sequence, against one KV head.
struct AttendArgs {
  PageFormat format;
  const std::byte* pages;  // The head's page in block 0.
  size_t block_bytes;
  const int32_t* blocks;  // The sequence's block table.
  float softcap;          // 0 for none.
  const float* queries;   // [count, head_size], rotated and scaled
  size_t count;
  Range visible[kMaxQueries];  // The positions each query attends to; both ends rise with the query.
  bool prefetch;               // Worth it unless other queries have just read these pages.
};

struct Kernels {
  const char* name;

  void (*quantise)(const float* row, size_t width, QuantisedBlock* blocks);
  void (*linear)(const LinearArgs& args, Range rows, Range panels);

  void (*normalise)(const NormArgs& args, const float* input, float* output);
  void (*activate)(Activation activation, const float* input, size_t count, float* output);
  void (*add)(const float* left, const float* right, size_t count, float* output);
  void (*multiply)(const float* left, const float* right, size_t count, float* output);

  void (*rotate)(const RotaryArgs& args, const float* head, float scale, float* output);
  void (*store)(PageFormat format, const float* key, const float* value, std::byte* page, size_t slot);
  // Writes [count] partial results for one span.
  void (*attend)(const AttendArgs& args, size_t span, float* partials);
  // Adds the next span's partial result to the total, which starts as a copy of the first.
  void (*merge)(PageFormat format, const float* partial, float* total);
  void (*finish)(PageFormat format, const float* total, float* output);

  float (*max_value)(const float* values, size_t count);
  size_t (*argmax)(const float* values, size_t count);
  float (*exp_shifted)(const float* values, size_t count, float shift, float scale, float* output);
};

}  // namespace ortgen::kernels
