#include "search/token_picker.h"

#include <algorithm>
#include <bit>

#include "search/sampler.h"

namespace ortgen {

bool SearchRules::is_eos(int32_t token) const { return std::ranges::find(eos_tokens, token) != eos_tokens.end(); }

void SearchRules::process(std::span<float> logits, History history) const {
  apply_penalties(logits, options, history);
  apply_min_length(logits, options, history, eos_tokens);
  for (const auto& processor : processors) processor->apply(logits, history);
}

int32_t TokenPicker::pick(std::span<float> logits, History history) {
  if (!rules_->grammar) return guess(logits, history);
  allowed_.resize((logits.size() + 31) / 32);
  matcher_at(history).write_allowed(allowed_);
  apply_mask(logits, allowed_);
  // A grammar that has ended overrules the minimum length and the bans.
  return allows_only_eos() ? sample(logits, rules_->options, random_.at(history.tokens.size()))
                           : guess(logits, history);
}

int32_t TokenPicker::guess(std::span<float> logits, History history) const {
  rules_->process(logits, history);
  return sample(logits, rules_->options, random_.at(history.tokens.size()));
}

std::vector<int32_t> TokenPicker::forced_tokens(History history) {
  return rules_->grammar ? matcher_at(history).forced_tokens() : std::vector<int32_t>{};
}

GrammarMatcher& TokenPicker::matcher_at(History history) {
  if (!matcher_) matcher_ = rules_->grammar->start();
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
