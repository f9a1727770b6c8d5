#include "search/token_picker.h"

#include <algorithm>
#include <bit>

#include "search/leaders.h"
#include "search/sampler.h"
#include "search/top_k.h"

namespace ortgen {

bool SearchRules::is_eos(int32_t token) const { return std::ranges::find(eos_tokens, token) != eos_tokens.end(); }

std::optional<int32_t> SearchRules::forced_token(History history) const {
  if (forced_last && history.tokens.size() + 1 == options.length_limit(history.prompt_length)) return forced_last;
  return history.tokens.size() == 1 ? forced_first : std::nullopt;  // Not after a reply that the caller has begun.
}

void SearchRules::process(std::span<float> logits, History history) const {
  if (const std::optional<int32_t> forced = forced_token(history)) {
    std::ranges::fill(logits, kBanned);
    logits[*forced] = 0;
    return;
  }
  apply_penalties(logits, options, history);
  apply_min_length(logits, options, history, eos_tokens);
  for (const auto& processor : processors) processor->apply(logits, history);
}

std::optional<int32_t> TokenPicker::settle(const Shortlist& shortlist, size_t vocab_size, History history) const {
  if (const std::optional<int32_t> forced = rules_->forced_token(history)) return forced;
  const SearchOptions& options = rules_->options;
  const Effect effect = penalty_effect(options);
  if (rules_->grammar || !rules_->processors.empty() || effect == Effect::kMayRaise) return std::nullopt;
  Leaders leaders(shortlist, options);
  if (effect == Effect::kLowers || is_too_short(options, history)) {
    // The rules need a whole row. Only the leaders' places in it matter, so it is not cleared between calls.
    thread_local std::vector<float> row;
    row.resize(vocab_size, kBanned);
    for (const ScoredToken& leader : leaders.tokens) row[leader.token] = leader.score;
    rules_->process(row, history);
    for (ScoredToken& leader : leaders.tokens) leader.score = row[leader.token];
    leaders.total.reset();
  }
  return sample_leaders(std::move(leaders), options, random_.at(history.tokens.size()));
}

int32_t TokenPicker::pick(std::span<float> logits, History history, bool listed) {
  if (!rules_->grammar || rules_->forced_token(history)) return guess(logits, history, listed);
  allowed_.resize((logits.size() + 31) / 32);
  matcher_at(history).write_allowed(allowed_);
  apply_mask(logits, allowed_);
  // A grammar that has ended overrules the minimum length and the bans.
  return allows_only_eos() ? sample(logits, rules_->options, random_.at(history.tokens.size()))
                           : guess(logits, history, listed);
}

int32_t TokenPicker::guess(std::span<float> logits, History history, bool listed) const {
  rules_->process(logits, history);
  return (listed ? sample_listed : sample)(logits, rules_->options, random_.at(history.tokens.size()));
}

std::vector<int32_t> TokenPicker::forced_tokens(History history) {
  if (!rules_->grammar || rules_->forced_token(history)) return {};
  return matcher_at(history).forced_tokens();
}

GrammarMatcher& TokenPicker::matcher_at(History history) {
  if (!matcher_) {
    matcher_ = rules_->grammar->start();
    if (history.prompt_length > 1) matched_ = 0;  // No first token was forced.
  }
  const auto unseen = history.generated().subspan(matched_);
  if (!unseen.empty()) matcher_->advance(unseen);
  matched_ += unseen.size();
  return *matcher_;
}

bool TokenPicker::allows_only_eos() const {
  for (size_t word = 0; word < allowed_.size(); ++word) {
    for (uint32_t bits = allowed_[word]; bits != 0; bits &= bits - 1) {
      if (!rules_->is_eos(static_cast<int32_t>(word * 32 + std::countr_zero(bits)))) return false;
    }
  }
  return true;
}

}  // namespace ortgen
