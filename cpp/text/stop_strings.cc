#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

#include "runtime/errors.h"

namespace ortgen {

StopStrings::StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
  for (size_t i = 0; i < strings_.size(); ++i) {
    if (strings_[i].empty()) throw ArgumentError("stop string ", i, " is empty; each needs at least one character");
  }
}

std::string StopStrings::push(std::string_view piece) {
  if (match_) return {};
  held_ += piece;
  size_t safe = find_match();
  if (!match_) safe = find_partial_match();
  std::string released = held_.substr(0, safe);
  held_.erase(0, match_ ? held_.size() : safe);
  return released;
}

std::string StopStrings::flush() { return std::exchange(held_, {}); }

// Sets match_ and returns where the match starts in held_.
size_t StopStrings::find_match() {
  std::pair best{std::string::npos, std::string::npos};  // end, start
  for (size_t i = 0; i < strings_.size(); ++i) {
    const size_t start = held_.find(strings_[i]);
    if (start == std::string::npos) continue;
    if (const std::pair found{start + strings_[i].size(), start}; found < best) {
      best = found;
      match_ = i;
    }
  }
  return best.second;
}

// Returns where the longest tail of held_ that begins a stop string starts. UTF-8 makes that a character boundary.
size_t StopStrings::find_partial_match() const {
  for (size_t start = 0; start < held_.size(); ++start) {
    const auto tail = std::string_view(held_).substr(start);
    if (std::ranges::any_of(strings_, [&](const std::string& stop) { return stop.starts_with(tail); })) return start;
  }
  return held_.size();
}

}  // namespace ortgen
