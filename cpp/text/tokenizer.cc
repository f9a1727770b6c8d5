#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "runtime/errors.h"

namespace ortgen {

Tokenizer::Tokenizer(std::shared_ptr<const Codec> codec, int32_t vocab_size, int32_t pad_token_id)
    : codec_(std::move(codec)), vocab_size_(vocab_size), pad_token_id_(pad_token_id) {}

std::vector<int32_t> Tokenizer::encode(const std::string& text) const {
  return std::move(codec_->encode({text}, options_.add_special_tokens).at(0));
}

TokenBatch Tokenizer::encode_batch(const std::vector<std::string>& texts) const {
  const auto rows = codec_->encode(texts, options_.add_special_tokens);
  TokenBatch batch{.rows = rows.size()};
  for (const auto& row : rows) batch.columns = std::max(batch.columns, row.size());
  batch.tokens.assign(batch.rows * batch.columns, pad_token_id_);
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], batch.tokens.data() + i * batch.columns);
  return batch;
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  for (const int32_t token : tokens) check(token);
  return codec_->decode(tokens, options_.skip_special_tokens);
}

bool Tokenizer::has_text(int32_t token) const {
  check(token);
  return codec_->has_text(token, options_.skip_special_tokens);
}

void Tokenizer::check(int32_t token) const {
  if (token < 0 || token >= vocab_size_) {
    throw ArgumentError("token id ", token, " is outside the vocabulary (0 to ", vocab_size_ - 1, ")");
  }
}

}  // namespace ortgen
