// The little that the native tests need of a framework. They must cross-compile with nothing installed.
#pragma once

#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace ortgen::testing {

inline int passed = 0, failed = 0;

inline void check(bool holds, const std::string& what) {
  ++(holds ? passed : failed);
  if (!holds) std::printf("FAILED: %s\n", what.c_str());
}

template <class Expected>
void check_close(const std::vector<float>& found, const std::vector<Expected>& expected, double tolerance,
                 const std::string& what) {
  if (found.size() != expected.size()) return check(false, what + ": sizes differ");
  for (size_t i = 0; i < found.size(); ++i) {
    if (!(std::abs(found[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))))
      return check(false, what + ": [" + std::to_string(i) + "] is " + std::to_string(found[i]) + ", not " +
                              std::to_string(expected[i]));
  }
  check(true, what);
}

inline std::mt19937 random_bits(1);

inline std::vector<float> random_floats(size_t count, float spread = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-spread, spread)(random_bits);
  return values;
}

inline int report() {
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}

}  // namespace ortgen::testing
