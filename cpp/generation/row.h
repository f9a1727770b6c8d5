// One row of tokens with its cache and its pending logits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "model/marks.h"

namespace ortgen {

class Model;

// The number of leading tokens that two lists have in common.
size_t shared_length(std::span<const int32_t> a, std::span<const int32_t> b);

// After this, adding one token cannot fail. Growth stays geometric.
inline void reserve_one_more(std::vector<int32_t>& tokens) {
  if (tokens.size() == tokens.capacity()) tokens.reserve(2 * tokens.size() + 1);
}

// The conditioning and the tokens are the truth; the cache and the logits are derived from them, and a pass recomputes
// whatever is missing.
//
// A draft is a guess at the next tokens. It is fed with the last real token, and as long as push() then agrees with it,
// the following logits are already there. So the search never knows that it is being speculated on.
class Row {
 public:
  Row() = default;
  explicit Row(std::span<const int32_t> tokens, SharedConditioning conditioning = nullptr)
      : tokens_(tokens.begin(), tokens.end()), length_(tokens.size()), conditioning_(std::move(conditioning)) {}

  std::span<const int32_t> tokens() const { return std::span(tokens_).first(length_); }
  size_t length() const { return length_; }
  void append(std::span<const int32_t> tokens);
  // Appends one token, and returns whether the draft foresaw it.
  bool push(int32_t token);
  // After this, the next push() cannot fail.
  void reserve_push() { reserve_one_more(tokens_); }
  void truncate(size_t length);
  // A row of the first `length` tokens, without logits, that shares the cache of at most `max_cached` of them.
  Row branch(size_t length, size_t max_cached) const;

  bool has_logits() const { return logit_rows_ > 0; }
  // The logits after the last token. Whoever overwrites them must then push() or drop_logits().
  std::span<float> logits() const;
  // Whether the logits came with a shortlist.
  bool is_listed() const { return !logits_->shortlists.empty(); }
  // Null if there is none, or once logits() has been called, as they may have changed.
  const Shortlist* shortlist() const;
  // For the shortlists of later passes.
  void set_temperature(float temperature) { temperature_ = temperature; }
  float temperature() const { return temperature_; }
  // Drops the draft too.
  void drop_logits();
  // Keeps the logits after the last real token.
  void drop_draft();

  // Only the last token has yet to be fed, so a draft may be set.
  bool is_decoding() { return unfed().size() == 1 + draft_length(); }
  void set_draft(std::span<const int32_t> draft);
  size_t draft_length() const { return tokens_.size() - length_; }

  // How many of the tokens the cache holds.
  size_t cached() const { return cache_ ? std::min(cache_->length(), length_) : 0; }
  Sequence* cache() const { return cache_.get(); }
  // `cache` holds a prefix of the tokens, under a conditioning that agrees on those, or is null. Returns the one it
  // replaces.
  std::unique_ptr<Sequence> exchange_cache(std::unique_ptr<Sequence> cache);

  // See Sequence::mark. It holds for whichever cache the row has when it is fed that far.
  void mark(size_t length);
  // Marks a place from which a prompt that ends with these tokens can be read again, or a chat go on.
  void mark_prompt_end();

  // Its branches inherit it. Setting it drops the cache.
  void set_conditioning(SharedConditioning conditioning);
  // Keeps the cache as far as the two conditionings agree.
  void change_spans(SharedConditioning conditioning);
  const SharedConditioning& conditioning() const { return conditioning_; }

  // For the step.
  // The tokens to feed before there are logits, draft included. It first cuts the cache back to before the last token,
  // since only the cache can say how much that loses.
  std::span<const int32_t> unfed();
  // The first `count` of those, or more if they would end in a span whose tokens attend to later ones.
  std::span<const int32_t> unfed(size_t count);
  // The cache that unfed() continues.
  Sequence& cache_to_feed(const Model& model);
  // From row `first` on, `logits` holds those after the last token and after each token of the draft.
  void set_logits(std::shared_ptr<const Logits> logits, size_t first, size_t vocab_size);

 private:
  std::vector<int32_t> tokens_;  // The real tokens, then the draft.
  size_t length_ = 0;
  SharedConditioning conditioning_;
  std::unique_ptr<Sequence> cache_;  // Null, or a prefix of tokens_.
  Marks marks_;
  std::shared_ptr<const Logits> logits_;  // Shared with the other rows of the pass.
  mutable RoamingArray<float> fetched_;   // This row's own, if they were listed and have been asked for.
  size_t logits_row_ = 0;
  size_t logit_rows_ = 0;
  size_t vocab_size_ = 0;
  float temperature_ = 1;
};

// How many leading tokens of two rows have the same cache, which their conditionings must agree on.
size_t shared_length(const Row& a, const Row& b);

}  // namespace ortgen
