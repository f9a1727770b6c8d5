#include "generation/step.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

Feed to_feed(const Work& work, const Model& model) {
  Sequence& cache = work.row->cache_to_feed(model);
  const auto tokens = work.row->unfed(work.tokens);
  const size_t needed = tokens.size() == work.row->unfed().size() ? 1 + work.row->draft_length() : 0;
  return {&cache, tokens, work.visit ? tokens.size() : needed, work.row->temperature()};
}

// Decoding rows all go at once; they cost one token each, or a short draft.
std::vector<Work> next_chunk(const Model& model, std::span<const Work> works, size_t chunk_size) {
  std::vector<Work> chunk;
  size_t room = chunk_size;
  for (const Work& work : works) {
    size_t tokens = work.row->unfed().size();
    if (!work.row->is_decoding()) {
      tokens = std::min(tokens, chunk_size);
      // Where the cuts change the result, a prompt waits to be cut where it would be alone.
      if (tokens > room) tokens = model.main_graph().traits().scales_per_run ? 0 : room;
      room -= tokens;
    }
    if (tokens > 0) chunk.push_back({work.row, tokens, work.visit});
  }
  return chunk;
}

}  // namespace

void run_pass(const Model& model, RunContext& context, std::span<const Work> works) {
  std::vector<Feed> feeds;
  feeds.reserve(works.size());
  for (const Work& work : works) feeds.push_back(to_feed(work, model));
  const auto logits = std::make_shared<const Logits>(model.decoder().forward(feeds, context));

  const size_t vocab_size = model.spec().vocab_size;
  size_t end = 0;  // Of this feed's rows in `logits`.
  for (size_t i = 0; i < works.size(); ++i) {
    Row& row = *works[i].row;
    const size_t fed = feeds[i].sequence->length();
    end += feeds[i].logit_rows;
    if (fed >= row.length()) row.set_logits(logits, end - 1 - row.draft_length(), vocab_size);
    for (size_t back = works[i].visit ? feeds[i].logit_rows : 0; back > 0; --back) {
      works[i].visit(fed - back, logits->values.host().subspan((end - back) * vocab_size, vocab_size));
    }
  }
}

void feed_until_logits(const Model& model, RunContext& context, std::span<const Work> works, size_t chunk_size,
                       const InterruptCheck& check_interrupt) {
  for (size_t passes = 0;; ++passes) {
    const std::vector<Work> chunk = next_chunk(model, works, chunk_size);
    if (chunk.empty()) return;
    if (passes > 0 && check_interrupt) check_interrupt();
    run_pass(model, context, chunk);
  }
}

void count_pass(SpeculativeStats& stats, std::span<const Work> works, const std::function<void()>& feed) {
  const auto is_fed = [](const Work& work) { return !work.row->has_logits(); };
  const auto verifies = [&](const Work& work) { return is_fed(work) && work.row->draft_length() > 0; };
  if (std::ranges::none_of(works, is_fed)) return;
  const bool is_verification = std::ranges::any_of(works, verifies);
  const Stopwatch stopwatch(is_verification ? stats.verify_ms : stats.plain_ms);
  feed();
  ++(is_verification ? stats.verify_passes : stats.plain_passes);
}

size_t default_chunk_size(const Model& model) { return model.decoder().cache_costs().pass_tokens; }

size_t visiting_chunk_size(const Model& model) {
  constexpr size_t kMaxFloats = size_t{8} << 20;
  return std::clamp<size_t>(std::bit_floor(kMaxFloats / model.spec().vocab_size), 16, kHostPassTokens);
}

void check_prompt(const Model& model, std::span<const int32_t> tokens) {
  if (tokens.empty()) throw ArgumentError("the prompt is empty: got 0 tokens, and at least 1 is needed");
  const size_t vocab_size = model.spec().vocab_size;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && static_cast<size_t>(tokens[i]) < vocab_size) continue;
    throw ArgumentError("token id ", tokens[i], " at position ", i, " is outside the vocabulary of ", vocab_size,
                        " tokens (0 to ", vocab_size - 1, ")");
  }
}

}  // namespace ortgen
