// The changes to a row of logits that depend on the tokens so far. They keep no state, so rewinding needs no care.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "search/search_options.h"

namespace ortgen {

// One row's tokens, without padding.
struct History {
  std::span<const int32_t> tokens;
  size_t prompt_length;

  std::span<const int32_t> generated() const { return tokens.subspan(prompt_length); }
};

// A rule that a caller adds to the search options' own. Safe to share between threads.
class LogitsProcessor {
 public:
  virtual ~LogitsProcessor() = default;
  // Throws ArgumentError unless it fits a vocabulary of this size.
  virtual void check(size_t vocab_size) const = 0;
  // Beam search passes log-probabilities in place of logits.
  virtual void apply(std::span<float> logits, History history) const = 0;
};

class SuppressTokens final : public LogitsProcessor {
 public:
  explicit SuppressTokens(std::vector<size_t> tokens) : tokens_(std::move(tokens)) {}
  void check(size_t vocab_size) const override;
  void apply(std::span<float> logits, History history) const override;

 private:
  std::vector<size_t> tokens_;
};

// Adds each bias to the last token of its sequence, wherever the history ends with the others. -infinity bans it.
class SequenceBias final : public LogitsProcessor {
 public:
  using Biases = std::vector<std::pair<std::vector<int32_t>, float>>;
  // With `first_only`, it applies to the first generated token alone.
  SequenceBias(Biases biases, bool first_only) : biases_(std::move(biases)), first_only_(first_only) {}
  void check(size_t vocab_size) const override;
  void apply(std::span<float> logits, History history) const override;

 private:
  Biases biases_;
  bool first_only_;
};

// The three penalties, the logit bias and the n-gram ban.
void apply_penalties(std::span<float> logits, const SearchOptions& options, History history);

// Which way apply_penalties can move a logit.
enum class Effect { kNone, kLowers, kMayRaise };
Effect penalty_effect(const SearchOptions& options);

bool is_too_short(const SearchOptions& options, History history);
// Bans EOS below min_length and min_new_tokens.
void apply_min_length(std::span<float> logits, const SearchOptions& options, History history,
                      std::span<const int32_t> eos_tokens);

// Bans each token whose bit is clear. Token t is bit t % 32 of word t / 32.
void apply_mask(std::span<float> logits, std::span<const uint32_t> allowed);

}  // namespace ortgen
