// The vocabulary behind a Tokenizer. The bindings implement it with Hugging Face `tokenizers`.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace ortgen {

// Safe to call from several threads. All text is valid UTF-8.
class Codec {
 public:
  virtual ~Codec() = default;
  virtual std::vector<std::vector<int32_t>> encode(const std::vector<std::string>& texts,
                                                   bool add_special_tokens) const = 0;
  // Bytes that form no character become U+FFFD. Further tokens only ever append to the text, except that they may turn
  // a final U+FFFD into the character that it began.
  virtual std::string decode(std::span<const int32_t> tokens, bool skip_special_tokens) const = 0;
  // False for a token that decode() passes over: a skipped special one, or an id that only pads the model's vocabulary.
  virtual bool has_text(int32_t token, bool skip_special_tokens) const = 0;
};

}  // namespace ortgen
