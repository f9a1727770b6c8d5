#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "runtime/errors.h"

namespace ortgen {
namespace {

constexpr size_t kNowhere = std::string::npos;

}  // namespace

StopStrings::StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (size_t i = 0; i < strings_.size(); ++i) {
    if (strings_[i].empty()) throw ArgumentError("stop string ", i, " is empty; each needs at least one character");
  }
}

std::string StopStrings::push(std::string_view piece) {
  if (match_) return {};
  for (Tail* tail : {&shown_, &spelled_}) {
    tail->bytes += piece;
    for (size_t i = 0; i < piece.size(); ++i) tail->cuts.push_back(length() + i);
  }
  held_ += piece;
  return release();
}

std::string StopStrings::push_hidden(std::string_view spelling) {
  if (match_) return {};
  spelled_.bytes += spelling;
  for (size_t i = 0; i < spelling.size(); ++i) spelled_.cuts.push_back(i == 0 ? length() : kNowhere);
  return release();
}

std::string StopStrings::flush() {
  shown_ = spelled_ = {};
  released_ = length();
  return std::exchange(held_, {});
}

std::string StopStrings::release() {
  size_t cut = find_match();
  if (!match_) cut = std::min(trim(shown_), trim(spelled_));
  std::string text = held_.substr(0, cut - released_);
  held_.erase(0, match_ ? held_.size() : text.size());
  released_ = cut;
  return text;
}

// Sets match_ and returns where the text ends. A match ends in the latest piece, and so do the tails.
size_t StopStrings::find_match() {
  std::pair<ptrdiff_t, size_t> best{1, kNowhere};  // the match's end less the tail's, and the cut
  for (size_t i = 0; i < strings_.size(); ++i) {
    for (const Tail* tail : {&shown_, &spelled_}) {
      size_t start = tail->bytes.find(strings_[i]);
      while (start != kNowhere && tail->cuts[start] == kNowhere) start = tail->bytes.find(strings_[i], start + 1);
      if (start == kNowhere) continue;
      const ptrdiff_t end = static_cast<ptrdiff_t>(start + strings_[i].size()) - std::ssize(tail->bytes);
      if (const std::pair found{end, tail->cuts[start]}; found < best) {
        best = found;
        match_ = i;
      }
    }
  }
  return best.second;
}

// Keeps the longest end of `tail` that begins a stop string, and returns its cut. UTF-8 puts that between characters.
size_t StopStrings::trim(Tail& tail) const {
  size_t start = 0;
  for (; start < tail.bytes.size(); ++start) {
    const auto rest = std::string_view(tail.bytes).substr(start);
    const auto begins = [&](const std::string& stop) { return stop.starts_with(rest); };
    if (tail.cuts[start] != kNowhere && std::ranges::any_of(strings_, begins)) break;
  }
  tail.bytes.erase(0, start);
  tail.cuts.erase(tail.cuts.begin(), tail.cuts.begin() + start);
  return tail.cuts.empty() ? length() : tail.cuts.front();
}

}  // namespace ortgen
