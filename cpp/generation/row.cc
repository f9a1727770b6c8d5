#include "generation/row.h"

#include <utility>

namespace ortgen {

size_t shared_length(std::span<const int32_t> a, std::span<const int32_t> b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

void Row::append(std::span<const int32_t> tokens) {
  drop_logits();
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  length_ = tokens_.size();
}

bool Row::push(int32_t token) {
  if (logit_rows_ <= 1 || tokens_[length_] != token) {
    append({&token, 1});
    return false;
  }
  ++length_;
  --logit_rows_;
  logits_offset_ += vocab_size_;
  return true;
}

void Row::truncate(size_t length) {
  length_ = length;
  drop_logits();
}

Row Row::branch(size_t length, size_t max_cached) const {
  Row row(tokens().first(length));
  row.clip_ = clip_;
  if (const size_t shared = std::min({cached(), length, max_cached}); shared > 0) {
    row.cache_ = cache_->fork();
    row.cache_->truncate(shared);
  }
  return row;
}

void Row::drop_logits() {
  logits_ = {};
  logit_rows_ = 0;
  drop_draft();
}

void Row::drop_draft() {
  logit_rows_ = std::min<size_t>(logit_rows_, 1);
  tokens_.resize(length_);
  if (cache_ && cache_->length() > length_) cache_->truncate(length_);
}

void Row::set_draft(std::span<const int32_t> draft) {
  drop_logits();
  tokens_.insert(tokens_.end(), draft.begin(), draft.end());
}

std::unique_ptr<Sequence> Row::exchange_cache(std::unique_ptr<Sequence> cache) {
  drop_logits();
  return std::exchange(cache_, std::move(cache));
}

void Row::set_clip(std::shared_ptr<Clip> clip) {
  exchange_cache(nullptr);
  clip_ = std::move(clip);
}

std::span<const int32_t> Row::unfed() const {
  if (has_logits() || length_ == 0) return {};
  return std::span(tokens_).subspan(std::min(cached(), length_ - 1));
}

Sequence& Row::cache_to_feed(Decoder& decoder) {
  if (!cache_) cache_ = decoder.create_sequence();
  if (cache_->length() >= length_) cache_->truncate(length_ - 1);
  return *cache_;
}

void Row::set_logits(RoamingArray<float> logits, size_t offset, size_t vocab_size) {
  logits_ = std::move(logits);
  logits_offset_ = offset;
  logit_rows_ = 1 + draft_length();
  vocab_size_ = vocab_size;
}

}  // namespace ortgen
