// The step that Generator, Engine, scoring and draft models share: feed rows to the decoder and hand them their logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "generation/row.h"
#include "generation/speculation.h"

namespace ortgen {

class Model;

// Receives the logits that follow the token at `position`.
using LogitsVisitor = std::function<void(size_t position, std::span<const float> logits)>;
// Called between the passes of a long job, which it may end by throwing. May be empty.
using InterruptCheck = std::function<void()>;

struct Work {
  Row* row;
  size_t tokens = 0;    // How many of row->unfed() to feed: at least one, and all of them if the row has a draft.
  LogitsVisitor visit;  // If set, sees every token's logits.
};

// One forward pass. Each row that is then fully fed has its logits. If the pass throws, no row has lost a token.
void run_pass(const Model& model, RunContext& context, std::span<const Work> works);

// Runs passes of at most `chunk_size` prompt tokens until every row has its logits; Work::tokens is ignored.
void feed_until_logits(const Model& model, RunContext& context, std::span<const Work> works, size_t chunk_size,
                       const InterruptCheck& check_interrupt);

// Calls `feed` if any of these rows lacks logits, and counts that as a pass of the target model.
void count_pass(SpeculativeStats& stats, std::span<const Work> works, const std::function<void()>& feed);

size_t default_chunk_size(const Model& model);
// A chunk size for rows with a visitor, small enough that one chunk's logits take a few tens of megabytes.
size_t visiting_chunk_size(const Model& model);

// Throws ArgumentError if there are no tokens, or one lies outside the vocabulary.
void check_prompt(const Model& model, std::span<const int32_t> tokens);

}  // namespace ortgen
