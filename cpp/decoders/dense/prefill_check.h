// On some GPUs and drivers, ONNX Runtime's WebGPU attention is silently wrong for a pass of 32 tokens or more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "runtime/roaming_array.h"

namespace ortgen {

// Passes this short take another shader.
inline constexpr size_t kSafePassTokens = 16;

// Feeds a new sequence at most `pass_tokens` at a time, and returns the logits of its last positions.
using Prefill = std::function<RoamingArray<float>(std::span<const int32_t> tokens, size_t pass_tokens)>;

// Whether a prompt gives the same logits in one pass as in short ones, up to rounding.
bool long_passes_are_right(const Prefill& prefill, size_t vocab_size);

}  // namespace ortgen
