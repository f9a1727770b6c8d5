// LongRoPE (Phi-3) rotates every position by one table up to some length and by another beyond it.
#pragma once

#include <cstddef>
#include <memory>

#include "model/decoder.h"

namespace ortgen {

// Wraps `inner` so that a sequence which crosses `switch_length`, either way, has its cache computed again, and so that
// no pass mixes sequences from both sides. `inner` must take a prompt's first switch_length + 1 tokens in one pass.
std::unique_ptr<Decoder> with_rotary_switch(std::unique_ptr<Decoder> inner, size_t switch_length, size_t vocab_size);

}  // namespace ortgen
