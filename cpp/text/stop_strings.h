// Cuts text that arrives in pieces at the first stop string.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ortgen {

// The string that ends first wins, and of two that end together the longer, so the result does not depend on where the
// pieces were split.
class StopStrings {
 public:
  // Throws ArgumentError for an empty string.
  explicit StopStrings(std::vector<std::string> strings = {});

  // Returns the text that can no longer be part of a stop string. After a match it returns nothing.
  std::string push(std::string_view piece);
  // The same for a special token that the text leaves out. A stop string may spell it, from its start, or pass over it.
  std::string push_hidden(std::string_view spelling);
  // Returns the text that was held back, for when no more will come.
  std::string flush();
  // The index of the string that matched.
  std::optional<size_t> match() const { return match_; }
  bool empty() const { return strings_.empty(); }

 private:
  // The latest bytes, as far back as they may be part of a stop string.
  struct Tail {
    std::string bytes;
    std::vector<size_t> cuts;  // For each byte, where the text ends if a stop string starts there; npos if none may.
  };

  std::string release();
  size_t find_match();
  size_t trim(Tail& tail) const;
  size_t length() const { return released_ + held_.size(); }

  std::vector<std::string> strings_;
  Tail shown_, spelled_;  // Without the hidden tokens, and with them.
  std::string held_;
  size_t released_ = 0;  // The bytes of text before held_.
  std::optional<size_t> match_;
};

}  // namespace ortgen
