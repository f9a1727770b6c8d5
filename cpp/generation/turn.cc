#include "generation/turn.h"

#include <algorithm>
#include <utility>

#include "generation/sources.h"
#include "model/conditioning.h"

namespace ortgen {

Turn::Turn(Ids ids, TurnSettings settings, Row conversation, size_t start, SpeculativeStats& stats)
    : ids_(ids),
      settings_(std::move(settings)),
      continuation_(settings_.params, 0, stats),
      first_scored_(std::max<size_t>(start, 1)),
      limit_(settings_.params.length_limit(conversation.length())),
      usage_{.prompt_tokens = conversation.length() - start} {
  if (const SearchRules& rules = settings_.params.rules; rules.options.num_beams > 1) {
    beams_.emplace(rules, conversation.length()).rows().front() = conversation.branch(conversation.length(), 0);
  }
  continuation_.row() = std::move(conversation);
  continuation_.end_prompt();
  rows().front().mark_prompt_end();
}

size_t Turn::cache_needed(const CacheCosts& costs) const {
  const size_t draft = settings_.params.drafts() ? kMaxDraftTokens : offered_draft_.size();
  const size_t length = std::min(rows().front().length() + draft, limit_);
  return settings_.params.rules.options.num_beams * costs.memory_for(length);
}

size_t Turn::reusable_length() const {
  return (scores_prompt() ? first_scored_ + prompt_logprobs_.size() : rows().front().length()) - 1;
}

size_t Turn::count_reuse(size_t cached_before) {
  const Row& fed = rows().front();
  if (usage_.generated_tokens > 0 || fed.length() > row().length()) return 0;
  const size_t from = std::max(cached_before, fed.length() - usage_.prompt_tokens);
  const size_t gained = std::max(fed.cached(), from) - from;
  // A turn that was pre-empted may be given the same tokens again.
  const size_t counted = std::min(gained, usage_.prompt_tokens - 1 - usage_.cached_prompt_tokens);
  usage_.cached_prompt_tokens += counted;
  return counted;
}

void Turn::draft(size_t room, size_t batch_size) {
  if (beams_ || !continuation_.row().is_decoding() || scores_prompt()) return;
  room = std::min(room, limit_ - row().length() - 1);
  if (offered_draft_.empty()) return continuation_.draft(room, batch_size);
  continuation_.set_draft(std::span(offered_draft_).first(std::min(offered_draft_.size(), room)));
  offered_draft_.clear();
}

Work Turn::work(Row& fed, size_t tokens) {
  if (!scores_prompt()) return {&fed, tokens};
  return {&fed, tokens, [this](size_t position, std::span<const float> logits) {
            if (!scores_prompt() || position + 1 != first_scored_ + prompt_logprobs_.size()) return;
            prompt_logprobs_.push_back(token_logprobs(logits, row().tokens()[position + 1], *settings_.top_logprobs));
          }};
}

bool Turn::can_choose_ahead() const {
  return !beams_ && !settings_.params.rules.grammar && row().has_logits() && !choice_;
}

void Turn::choose_ahead() {
  try {
    choice_ = choose();
  } catch (const std::exception&) {
    choice_ = Choice{.error = std::current_exception()};
  }
}

Turn::Choice Turn::choose() {
  if (!settings_.top_logprobs) return {continuation_.pick()};
  const std::vector<float> raw_logits(row().logits().begin(), row().logits().end());  // Picking overwrites them.
  const int32_t token = continuation_.pick();
  return {token, token_logprobs(raw_logits, token, *settings_.top_logprobs)};
}

std::optional<EngineEvent> Turn::next_event() {
  if (beams_) return next_beam_event();
  if (!row().has_logits()) return std::nullopt;
  Choice choice = choice_ ? *std::exchange(choice_, std::nullopt) : choose();
  if (choice.error) std::rethrow_exception(choice.error);
  const bool is_first = usage_.generated_tokens == 0;

  EngineEvent next = accept(choice.token);
  next.logprobs = std::move(choice.logprobs);
  if (is_first && settings_.prompt_logprobs) next.prompt_logprobs = std::move(prompt_logprobs_);
  return next;
}

// No token is sure until the search ends. The best beam's are then reported as if they had just been picked.
std::optional<EngineEvent> Turn::next_beam_event() {
  if (!beams_->search().done()) {
    if (!std::ranges::all_of(rows(), &Row::has_logits)) return std::nullopt;
    beams_->take(beams_->plan(rows().front().length() + 1 == limit_));
    if (!beams_->search().done()) return std::nullopt;
    best_beam_ = beams_->search().ranked().front().tokens;
  }
  return accept(best_beam_.at(usage_.generated_tokens));
}

EngineEvent Turn::accept(int32_t token) {
  if (const SearchRules& rules = settings_.params.rules; rules.is_eos(token)) {
    // An end that the length limit forced is reported as that limit.
    if (!rules.forced_last || row().length() + 1 < limit_) return event(FinishReason::kEos);
    const bool is_counted = usage_.generated_tokens + 1 == rules.options.max_new_tokens;
    return event(is_counted ? FinishReason::kMaxGeneratedTokens : FinishReason::kMaxSessionTokens);
  }
  continuation_.push(token);
  ++usage_.generated_tokens;
  EngineEvent next = event(reason_after(token));
  next.token = token;
  if (settings_.stop_strings) next.stop_index = settings_.stop_strings->stop_index();
  return next;
}

EngineEvent Turn::event(FinishReason reason) const {
  TurnUsage usage = usage_;
  if (reads_source(*settings_.params.model)) usage.prompt_tokens = row().conditioning()->source().size();
  return {.request = ids_.request, .turn = ids_.turn, .finish_reason = reason, .usage = usage};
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
