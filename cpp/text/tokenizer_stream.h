// Decodes tokens one at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/stop_strings.h"
#include "text/tokenizer.h"

namespace ortgen {

// The pieces hold whole characters only. With flush() they join to Tokenizer::decode of the same tokens, cut before the
// first stop string. Used by one thread at a time.
class TokenizerStream {
 public:
  // `context` is the tokens that the text continues, which decide for some vocabularies whether it starts with a space.
  explicit TokenizerStream(Tokenizer tokenizer, std::vector<std::string> stop_strings = {},
                           std::span<const int32_t> context = {});

  // Returns the text that this token completes, which may be none.
  std::string decode(int32_t token);
  // Returns the text that was held back, for when no more tokens will come.
  std::string flush();
  // The index of the stop string that ended the text.
  std::optional<size_t> stop_index() const { return stop_strings_.match(); }

 private:
  void restart_window();

  Tokenizer tokenizer_;
  StopStrings stop_strings_;
  std::vector<int32_t> window_;  // The last few tokens that have text: a token's text depends on those before it.
  size_t released_ = 0;          // The bytes of window_'s text that have been passed on.
  bool mid_character_ = false;   // window_'s text ends in a U+FFFD that has not been passed on.
};

}  // namespace ortgen
