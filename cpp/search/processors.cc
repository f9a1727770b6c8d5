#include "search/processors.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "runtime/errors.h"
#include "search/top_k.h"

namespace ortgen {
namespace {

// Changes each distinct token's logit once: all reads come before any write, so a repeat writes the same value again.
template <class Change>
void change_once(std::span<float> logits, std::span<const int32_t> tokens, Change change) {
  std::vector<float> changed(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) changed[i] = change(logits[tokens[i]]);
  for (size_t i = 0; i < tokens.size(); ++i) logits[tokens[i]] = changed[i];
}

void ban_repeated_ngrams(std::span<float> logits, std::span<const int32_t> tokens, size_t size) {
  if (tokens.size() < size) return;
  const auto tail = tokens.last(size - 1);
  for (size_t start = 0; start + size <= tokens.size(); ++start) {
    if (!tail.empty() && tokens[start] != tail[0]) continue;
    if (std::ranges::equal(tokens.subspan(start, size - 1), tail)) logits[tokens[start + size - 1]] = kBanned;
  }
}

}  // namespace

void SuppressTokens::check(size_t vocab_size) const {
  for (const size_t token : tokens_) {
    if (token >= vocab_size) throw ArgumentError("cannot suppress token ", token, " in a vocabulary of ", vocab_size);
  }
}

void SuppressTokens::apply(std::span<float> logits, History) const {
  for (const size_t token : tokens_) logits[token] = kBanned;
}

void SequenceBias::check(size_t vocab_size) const {
  for (const auto& [tokens, bias] : biases_) {
    if (tokens.empty() || static_cast<size_t>(tokens.back()) >= vocab_size) {
      throw ArgumentError("a biased sequence must end with a token of the vocabulary of ", vocab_size);
    }
  }
}

void SequenceBias::apply(std::span<float> logits, History history) const {
  if (first_only_ && !history.generated().empty()) return;
  for (const auto& [tokens, bias] : biases_) {
    const auto before = std::span(tokens).first(tokens.size() - 1);
    if (before.size() <= history.tokens.size() && std::ranges::equal(before, history.tokens.last(before.size()))) {
      logits[tokens.back()] += bias;
    }
  }
}

void apply_penalties(std::span<float> logits, const SearchOptions& options, History history) {
  for (const auto& [token, bias] : options.logit_bias) logits[token] += bias;
  if (const float penalty = options.repetition_penalty; penalty != 1) {
    change_once(logits, history.tokens, [=](float logit) { return logit < 0 ? logit * penalty : logit / penalty; });
  }
  if (options.presence_penalty != 0) {
    change_once(logits, history.generated(), [&](float logit) { return logit - options.presence_penalty; });
  }
  if (options.frequency_penalty != 0) {
    for (const int32_t token : history.generated()) logits[token] -= options.frequency_penalty;
  }
  if (options.no_repeat_ngram_size > 0) ban_repeated_ngrams(logits, history.tokens, options.no_repeat_ngram_size);
}

Effect penalty_effect(const SearchOptions& options) {
  const float penalties[] = {options.repetition_penalty - 1, options.presence_penalty, options.frequency_penalty};
  const auto [least, most] = std::ranges::minmax(penalties);
  const auto raises = [](const auto& entry) { return entry.second > 0; };
  if (least < 0 || std::ranges::any_of(options.logit_bias, raises)) return Effect::kMayRaise;
  return most > 0 || options.no_repeat_ngram_size > 0 || !options.logit_bias.empty() ? Effect::kLowers : Effect::kNone;
}

bool is_too_short(const SearchOptions& options, History history) {
  return history.tokens.size() < options.min_length || history.generated().size() < options.min_new_tokens;
}

void apply_min_length(std::span<float> logits, const SearchOptions& options, History history,
                      std::span<const int32_t> eos_tokens) {
  if (!is_too_short(options, history)) return;
  for (const int32_t token : eos_tokens) logits[token] = kBanned;
}

void apply_mask(std::span<float> logits, std::span<const uint32_t> allowed) {
  for (size_t start = 0; start < logits.size(); start += 32) {
    const auto group = logits.subspan(start, std::min<size_t>(32, logits.size() - start));
    const uint32_t word = allowed[start / 32];
    if (word == 0) {
      std::ranges::fill(group, kBanned);
      continue;
    }
    for (uint32_t banned = ~word; banned != 0; banned &= banned - 1) {
      if (const size_t bit = std::countr_zero(banned); bit < group.size()) group[bit] = kBanned;
    }
  }
}

}  // namespace ortgen
