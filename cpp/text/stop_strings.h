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
  // Returns the text that was held back, for when no more will come.
  std::string flush();
  // The index of the string that matched.
  std::optional<size_t> match() const { return match_; }

 private:
  size_t find_match();
  size_t find_partial_match() const;

  std::vector<std::string> strings_;
  std::string held_;
  std::optional<size_t> match_;
};

}  // namespace ortgen
