// Everything between one row's logits and its next token: guidance, penalties and the draw.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/shortlist.h"
#include "search/grammar.h"
#include "search/processors.h"
#include "search/random.h"
#include "search/search_options.h"

namespace ortgen {

// What all the rows of one request share.
struct SearchRules {
  SearchOptions options;
  std::vector<int32_t> eos_tokens;         // Inside the vocabulary.
  std::shared_ptr<const Grammar> grammar;  // May be null.
  std::vector<std::shared_ptr<const LogitsProcessor>> processors;
  std::optional<int32_t> forced_first;  // The first token that is generated. A grammar starts after it.
  std::optional<int32_t> forced_last;   // The last that the length limit has room for.
  bool renormalises = false;            // A beam's log-probabilities sum to 1 again after `process`.

  // The token that must come next, if any.
  std::optional<int32_t> forced_token(History history) const;
  bool is_eos(int32_t token) const;
  // The options' penalties and bans, and then the processors in order; or else a forced token alone.
  void process(std::span<float> logits, History history) const;
};

// Make a new one whenever the history changes other than by growing. `rules` must outlive it.
class TokenPicker {
 public:
  // `row` is the place in the batch, which keys the random draws.
  TokenPicker(const SearchRules& rules, size_t row)
      : rules_(&rules),
        random_(RandomKey::from_seed(rules.options.random_seed).at(row)),
        matched_(rules.forced_first.has_value()) {}

  // What pick() would give, if the shortlist of a row of `vocab_size` is enough to tell.
  std::optional<int32_t> settle(const Shortlist& shortlist, size_t vocab_size, History history) const;
  // Overwrites `logits`. `listed` says that they came with a shortlist.
  int32_t pick(std::span<float> logits, History history, bool listed);
  // What pick() would give if there were no grammar.
  int32_t guess(std::span<float> logits, History history, bool listed) const;
  // The tokens that the grammar dictates after `history`.
  std::vector<int32_t> forced_tokens(History history);

 private:
  GrammarMatcher& matcher_at(History history);
  bool allows_only_eos() const;

  const SearchRules* rules_;
  RandomKey random_;
  std::unique_ptr<GrammarMatcher> matcher_;
  size_t matched_;  // How many generated tokens matcher_ has seen, or is not to see.
  std::vector<uint32_t> allowed_;
};

}  // namespace ortgen
