#include "generation/row.h"

#include <utility>

#include "model/conditioning.h"
#include "model/model.h"

namespace ortgen {

size_t shared_length(std::span<const int32_t> a, std::span<const int32_t> b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

size_t shared_length(const Row& a, const Row& b) {
  return std::min(agreed_length(a.conditioning().get(), b.conditioning().get()), shared_length(a.tokens(), b.tokens()));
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
  ++logits_row_;
  fetched_ = {};
  return true;
}

void Row::truncate(size_t length) {
  length_ = length;
  marks_.drop_after(length);
  drop_logits();
}

Row Row::branch(size_t length, size_t max_cached) const {
  Row row(tokens().first(length), conditioning_);
  if (const size_t shared = std::min({cached(), length, max_cached}); shared > 0) {
    row.cache_ = cache_->fork();
    row.cache_->truncate(shared);
  }
  return row;
}

std::span<float> Row::logits() const {
  if (!is_listed()) return logits_->values.host().subspan(logits_row_ * vocab_size_, vocab_size_);
  if (fetched_.empty()) fetched_ = logits_->values.fetch_row(logits_row_, vocab_size_);
  return fetched_.host();
}

const Shortlist* Row::shortlist() const {
  return is_listed() && fetched_.empty() ? &logits_->shortlists[logits_row_] : nullptr;
}

void Row::drop_logits() {
  logits_ = {};
  fetched_ = {};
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
  // An equal conditioning stays, since it has been through the encoder.
  if (cache && agreed_length(cache->conditioning().get(), conditioning_.get()) < SIZE_MAX)
    cache->continue_under(conditioning_);
  return std::exchange(cache_, std::move(cache));
}

void Row::mark(size_t length) {
  marks_.add(length);
  if (cache_) cache_->mark(length);
}

// A template may write the last few tokens, which open the reply, otherwise once that reply is history.
void Row::mark_prompt_end() {
  constexpr size_t kReplyOpening = 8;
  if (length_ > 2 * kReplyOpening) mark(length_ - kReplyOpening);
}

void Row::set_conditioning(SharedConditioning conditioning) {
  exchange_cache(nullptr);
  conditioning_ = std::move(conditioning);
}

void Row::change_spans(SharedConditioning conditioning) {
  std::unique_ptr<Sequence> cache = exchange_cache(nullptr);
  if (cache) cache->truncate(std::min(cache->length(), agreed_length(conditioning_.get(), conditioning.get())));
  conditioning_ = std::move(conditioning);
  exchange_cache(std::move(cache));
}

std::span<const int32_t> Row::unfed() {
  if (has_logits() || length_ == 0) return {};
  const size_t kept = cached() < length_ ? cached() : cache_->truncate(length_ - 1);
  if (kept + 1 < length_) tokens_.resize(length_);  // A draft goes only with a last token, as a prompt may be split.
  return std::span(tokens_).subspan(kept);
}

std::span<const int32_t> Row::unfed(size_t count) {
  const std::span<const int32_t> all = unfed();
  const size_t first = tokens_.size() - all.size();
  return all.first(std::min(all.size(), spans_of(conditioning_.get()).visible_end(first + count - 1) - first));
}

Sequence& Row::cache_to_feed(const Model& model) {
  if (!cache_) {
    model.check_conditioning(conditioning_.get());
    cache_ = model.decoder().create_sequence(conditioning_);
  }
  for (const size_t length : marks_.lengths()) {
    if (length >= cache_->length()) cache_->mark(length);
  }
  return *cache_;
}

void Row::set_logits(std::shared_ptr<const Logits> logits, size_t first, size_t vocab_size) {
  logits_ = std::move(logits);
  fetched_ = {};
  logits_row_ = first;
  logit_rows_ = 1 + draft_length();
  vocab_size_ = vocab_size;
}

}  // namespace ortgen
