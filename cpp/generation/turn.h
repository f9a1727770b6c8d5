// One turn of an Engine's request: a prompt, and the tokens generated from it until a reason to stop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generation/beam_group.h"
#include "generation/continuation.h"
#include "generation/step.h"
#include "search/logprobs.h"
#include "text/tokenizer_stream.h"

namespace ortgen {

// The values are onnxruntime-genai's.
enum class FinishReason { kNone, kEos, kStopString, kMaxGeneratedTokens, kMaxSessionTokens, kCancelled, kFailed };

struct TurnUsage {
  size_t prompt_tokens = 0;  // Those that this turn added.
  size_t generated_tokens = 0;
  size_t cached_prompt_tokens = 0;
};

struct EngineEvent {
  uint64_t request = 0;
  uint64_t turn = 0;
  std::optional<int32_t> token;
  FinishReason finish_reason = FinishReason::kNone;
  std::optional<size_t> stop_index;
  std::optional<std::string> error;
  std::exception_ptr exception;  // The one that `error` describes.
  TurnUsage usage;               // So far.
  std::optional<TokenLogprobs> logprobs;
  std::optional<std::vector<TokenLogprobs>> prompt_logprobs;
};

struct TurnSettings {
  GeneratorParams params;
  std::optional<TokenizerStream> stop_strings;
  std::optional<size_t> top_logprobs;  // Log-probabilities are reported if this is set.
  bool prompt_logprobs = false;
  int64_t group = 0;  // Turns with the same positive number share one caller's part of the batch. See TurnQueue.
};

class Turn {
 public:
  struct Ids {
    uint64_t request;
    uint64_t turn;
  };

  // `conversation` is all of it, of which this turn's prompt starts at `start`. `stats` must outlive it.
  Turn(Ids ids, TurnSettings settings, Row conversation, size_t start, SpeculativeStats& stats);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  Ids ids() const { return ids_; }
  // A turn that was given no group has one of its own.
  int64_t group() const { return settings_.group > 0 ? settings_.group : -static_cast<int64_t>(ids_.request); }
  // The conversation so far. A beam search adds to it only once it has ended.
  std::span<const int32_t> tokens() const { return row().tokens(); }
  // The rows to feed: one, or the live beams, best first.
  std::span<Row> rows() { return beams_ ? std::span(beams_->rows()) : std::span(&continuation_.row(), 1); }
  std::span<const Row> rows() const { return const_cast<Turn*>(this)->rows(); }

  // What its caches may hold after the next step that gives it logits: see CacheCosts::memory_for.
  size_t cache_needed(const CacheCosts& costs) const;
  // How many leading tokens of a row may come from another's cache: not those whose logits are still wanted.
  size_t reusable_length() const;
  // Call after a row was given a longer cache. Returns how many tokens of the prompt that saves.
  size_t count_reuse(size_t cached_before);

  // The caller's own guess, for the next decode step.
  void offer_draft(std::vector<int32_t> draft) { offered_draft_ = std::move(draft); }
  void draft(size_t room, size_t batch_size);
  Work work(Row& fed, size_t tokens);

  // Does the costly part of next_event() on any thread. That rules out a grammar, which calls into Python.
  bool can_choose_ahead() const;
  void choose_ahead();
  // Turns the rows' logits into a token, or into the end of the turn. Nothing if that takes another pass.
  std::optional<EngineEvent> next_event();
  EngineEvent event(FinishReason reason) const;

 private:
  struct Choice {
    int32_t token = 0;
    std::optional<TokenLogprobs> logprobs;
    std::exception_ptr error;
  };

  Choice choose();
  const Row& row() const { return continuation_.row(); }
  std::optional<EngineEvent> next_beam_event();
  EngineEvent accept(int32_t token);
  bool scores_prompt() const;
  FinishReason reason_after(int32_t token);

  Ids ids_;
  TurnSettings settings_;
  Continuation continuation_;
  std::optional<BeamGroup> beams_;
  std::vector<int32_t> best_beam_;  // Once the search has ended.
  size_t first_scored_;             // The first token of the prompt that has one before it.
  size_t limit_;
  TurnUsage usage_;
  std::vector<TokenLogprobs> prompt_logprobs_;
  std::vector<int32_t> offered_draft_;
  std::optional<Choice> choice_;  // Made ahead, for the logits that the row now has.
};

}  // namespace ortgen
