// A provider can be silently wrong on one GPU or driver. These checks compute the same logits in two ways.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "model/decoder.h"

namespace ortgen {

class Model;

// On some drivers, WebGPU's GroupQueryAttention is wrong for a pass of 32 tokens or more, and so is its
// PagedAttention with a sliding window. Passes of this many take another shader.
inline constexpr size_t kSafePassTokens = 16;

// Feeds a new sequence at most `pass_tokens` at a time, and returns the logits of its last positions.
using Prefill = std::function<RoamingArray<float>(std::span<const int32_t> tokens, size_t pass_tokens)>;

// Whether a prompt gives the same logits in one pass as in short ones, up to rounding.
bool long_passes_are_right(const Prefill& prefill, size_t vocab_size);

// Throws ModelError unless long passes agree with short passes, forks and batches of decode steps, and each
// shortlist with its row.
void check_paged_device(Decoder& decoder, const Model& model);

}  // namespace ortgen
