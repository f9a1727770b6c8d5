#include "generation/turn.h"

#include <algorithm>
#include <utility>

namespace ortgen {

Turn::Turn(Ids ids, TurnSettings settings, std::span<const int32_t> tokens, size_t start, SpeculativeStats& stats)
    : ids_(ids),
      settings_(std::move(settings)),
      continuation_(settings_.params, 0, stats),
      first_scored_(std::max<size_t>(start, 1)),
      limit_(settings_.params.length_limit(tokens.size())),
      usage_{.prompt_tokens = tokens.size() - start} {
  row().append(tokens);
  continuation_.end_prompt();
}

size_t Turn::cache_needed() const {
  const size_t draft = settings_.params.drafts() ? kMaxDraftTokens : offered_draft_.size();
  return std::min(row().length() + draft, limit_);
}

size_t Turn::reusable_length() const {
  return (scores_prompt() ? first_scored_ + prompt_logprobs_.size() : row().length()) - 1;
}

size_t Turn::count_reuse(size_t cached_before) {
  if (usage_.generated_tokens > 0) return 0;
  const size_t from = std::max(cached_before, row().length() - usage_.prompt_tokens);
  const size_t gained = std::max(row().cached(), from) - from;
  // A turn that was pre-empted may be given the same tokens again.
  const size_t counted = std::min(gained, usage_.prompt_tokens - 1 - usage_.cached_prompt_tokens);
  usage_.cached_prompt_tokens += counted;
  return counted;
}

void Turn::draft(size_t room, size_t batch_size) {
  if (!row().is_decoding() || scores_prompt()) return;
  room = std::min(room, limit_ - row().length() - 1);
  if (offered_draft_.empty()) return continuation_.draft(room, batch_size);
  continuation_.set_draft(std::span(offered_draft_).first(std::min(offered_draft_.size(), room)));
  offered_draft_.clear();
}

Work Turn::work(size_t tokens) {
  if (!scores_prompt()) return {&row(), tokens};
  return {&row(), tokens, [this](size_t position, std::span<const float> logits) {
            if (!scores_prompt() || position + 1 != first_scored_ + prompt_logprobs_.size()) return;
            prompt_logprobs_.push_back(token_logprobs(logits, row().tokens()[position + 1], *settings_.top_logprobs));
          }};
}

EngineEvent Turn::next_event() {
  std::vector<float> raw_logits;  // Picking overwrites them.
  if (settings_.top_logprobs) raw_logits.assign(row().logits().begin(), row().logits().end());
  const bool is_first = usage_.generated_tokens == 0;
  const int32_t token = continuation_.pick();
  const bool is_eos = settings_.params.rules.is_eos(token);
  if (!is_eos) {
    continuation_.push(token);
    ++usage_.generated_tokens;
  }

  EngineEvent next = event(is_eos ? FinishReason::kEos : reason_after(token));
  if (!is_eos) next.token = token;
  if (settings_.top_logprobs) next.logprobs = token_logprobs(raw_logits, token, *settings_.top_logprobs);
  if (settings_.stop_strings) next.stop_index = settings_.stop_strings->stop_index();
  if (is_first && settings_.prompt_logprobs) next.prompt_logprobs = std::move(prompt_logprobs_);
  return next;
}

EngineEvent Turn::event(FinishReason reason) const {
  return {.request = ids_.request, .turn = ids_.turn, .finish_reason = reason, .usage = usage_};
}

bool Turn::scores_prompt() const {
  return settings_.prompt_logprobs && usage_.generated_tokens == 0 &&
         first_scored_ + prompt_logprobs_.size() < row().length();
}

FinishReason Turn::reason_after(int32_t token) {
  if (settings_.stop_strings) {
    settings_.stop_strings->decode(token);
    if (settings_.stop_strings->stop_index()) return FinishReason::kStopString;
  }
  if (usage_.generated_tokens == settings_.params.rules.options.max_new_tokens) {
    return FinishReason::kMaxGeneratedTokens;
  }
  return row().length() >= limit_ ? FinishReason::kMaxSessionTokens : FinishReason::kNone;
}

}  // namespace ortgen
