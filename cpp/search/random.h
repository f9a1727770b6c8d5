// Random draws that are looked up by address, so that batching, rewinding and speculation cannot shift them.
#pragma once

#include <cstdint>

namespace ortgen {

// A node in a tree of independent random values: RandomKey::from_seed(seed).at(row).at(position), and so on.
class RandomKey {
 public:
  // A negative seed asks for one from the system.
  static RandomKey from_seed(int64_t seed);

  // The `index`th output of SplitMix64, started from this key.
  RandomKey at(uint64_t index) const {
    uint64_t bits = bits_ + (index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return RandomKey(bits ^ (bits >> 31));
  }

  // In [0, 1).
  double uniform() const { return static_cast<double>(bits_ >> 11) * 0x1p-53; }

 private:
  explicit RandomKey(uint64_t bits) : bits_(bits) {}

  uint64_t bits_;
};

}  // namespace ortgen
