// One row of tokens with its cache and its pending logits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "runtime/roaming_array.h"

namespace ortgen {

// The number of leading tokens that two rows have in common.
size_t shared_length(std::span<const int32_t> a, std::span<const int32_t> b);

// After this, adding one token cannot fail. Growth stays geometric.
inline void reserve_one_more(std::vector<int32_t>& tokens) {
  if (tokens.size() == tokens.capacity()) tokens.reserve(2 * tokens.size() + 1);
}

// The tokens are the truth; the cache and the logits are derived from them, and a pass recomputes whatever is missing.
//
// A draft is a guess at the next tokens. It is fed with the last real token, and as long as push() then agrees with it,
// the following logits are already there. So the search never knows that it is being speculated on.
class Row {
 public:
  Row() = default;
  explicit Row(std::span<const int32_t> tokens) : tokens_(tokens.begin(), tokens.end()), length_(tokens.size()) {}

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
  std::span<float> logits() const { return logits_.host().subspan(logits_offset_, vocab_size_); }
  // Drops the draft too.
  void drop_logits();
  // Keeps the logits after the last real token.
  void drop_draft();

  // Only the last token has yet to be fed, so a draft may be set.
  bool is_decoding() const { return length_ > 0 && !has_logits() && cached() + 1 >= length_; }
  void set_draft(std::span<const int32_t> draft);
  size_t draft_length() const { return tokens_.size() - length_; }

  // How many of the tokens the cache holds.
  size_t cached() const { return cache_ ? std::min(cache_->length(), length_) : 0; }
  Sequence* cache() const { return cache_.get(); }
  // `cache` holds a prefix of the tokens, or is null. Returns the one it replaces.
  std::unique_ptr<Sequence> exchange_cache(std::unique_ptr<Sequence> cache);

  // The audio that the row attends to, which its branches share. Setting it drops the cache.
  void set_clip(std::shared_ptr<Clip> clip);
  Clip* clip() const { return clip_.get(); }

  // For the step.
  // The tokens to feed before there are logits, draft included.
  std::span<const int32_t> unfed() const;
  // The cache, cut back to where unfed() starts.
  Sequence& cache_to_feed(Decoder& decoder);
  // From `offset` on, `logits` holds the rows after the last token and after each token of the draft.
  void set_logits(RoamingArray<float> logits, size_t offset, size_t vocab_size);

 private:
  std::vector<int32_t> tokens_;  // The real tokens, then the draft.
  size_t length_ = 0;
  std::shared_ptr<Clip> clip_;       // Null for a text model.
  std::unique_ptr<Sequence> cache_;  // Null, or a prefix of tokens_.
  RoamingArray<float> logits_;       // Shared with the other rows of the pass.
  size_t logits_offset_ = 0;
  size_t logit_rows_ = 0;
  size_t vocab_size_ = 0;
};

}  // namespace ortgen
