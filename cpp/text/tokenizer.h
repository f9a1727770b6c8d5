// Text to token ids and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "text/codec.h"

namespace ortgen {

struct TokenBatch {
  size_t rows = 0;
  size_t columns = 0;
  std::vector<int32_t> tokens;  // [rows, columns], padded on the right.
};

// Cheap to copy: copies share the codec, and each has its own options.
class Tokenizer {
 public:
  struct Options {
    bool add_special_tokens = false;
    bool skip_special_tokens = true;
  };

  // Ids below `vocab_size` may be decoded.
  Tokenizer(std::shared_ptr<const Codec> codec, int32_t vocab_size, int32_t pad_token_id);

  const Options& options() const { return options_; }
  void set_options(Options options) { options_ = options; }
  int32_t pad_token_id() const { return pad_token_id_; }

  std::vector<int32_t> encode(const std::string& text) const;
  TokenBatch encode_batch(const std::vector<std::string>& texts) const;
  std::string decode(std::span<const int32_t> tokens) const;
  // Whether decode() makes anything of this token. Both throw ArgumentError for an id outside the vocabulary.
  bool has_text(int32_t token) const;
  // The text of one token, even if decode() skips it.
  std::string spell(int32_t token) const { return codec_->decode({&token, 1}, false); }

 private:
  void check(int32_t token) const;

  std::shared_ptr<const Codec> codec_;
  int32_t vocab_size_;
  int32_t pad_token_id_;
  Options options_;
};

}  // namespace ortgen
