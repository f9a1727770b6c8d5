#include "text/tokenizer_stream.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace ortgen {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";  // U+FFFD
// A character spans at most four tokens, so whatever cutting the window garbles at its start never reaches its end.
constexpr size_t kContextTokens = 8;

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

TokenizerStream::TokenizerStream(Tokenizer tokenizer, std::vector<std::string> stop_strings,
                                 std::span<const int32_t> context)
    : tokenizer_(std::move(tokenizer)), stop_strings_(std::move(stop_strings)) {
  for (auto token = context.rbegin(); token != context.rend() && window_.size() < kContextTokens; ++token) {
    if (tokenizer_.has_text(*token)) window_.insert(window_.begin(), *token);
  }
  if (window_.empty()) return;
  mid_character_ = tokenizer_.decode(window_).ends_with(kReplacement);
  restart_window();
}

std::string TokenizerStream::decode(int32_t token) {
  if (!tokenizer_.has_text(token))
    return stop_strings_.empty() ? "" : stop_strings_.push_hidden(tokenizer_.spell(token));
  if (stop_index()) return {};
  if (window_.size() >= 2 * kContextTokens) restart_window();
  window_.push_back(token);
  const std::string text = tokenizer_.decode(window_);

  // The clamp and the scan keep pieces valid even under a codec that rewrites its earlier text.
  size_t start = std::min(released_, text.size());
  while (start < text.size() && continues_character(text[start])) ++start;
  auto piece = std::string_view(text).substr(start);
  mid_character_ = piece.ends_with(kReplacement);
  if (mid_character_) piece.remove_suffix(kReplacement.size());
  released_ = start + piece.size();
  return stop_strings_.push(piece);
}

std::string TokenizerStream::flush() {
  std::string rest;
  if (std::exchange(mid_character_, false)) {
    released_ += kReplacement.size();
    rest = stop_strings_.push(kReplacement);
  }
  return rest + stop_strings_.flush();
}

// Keeps the cost of a token constant, however long the text.
void TokenizerStream::restart_window() {
  window_.erase(window_.begin(), window_.end() - std::min(window_.size(), kContextTokens));
  const size_t size = tokenizer_.decode(window_).size();
  released_ = size - std::min(size, mid_character_ ? kReplacement.size() : 0);
}

}  // namespace ortgen
