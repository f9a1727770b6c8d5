#include "search/random.h"

#include <random>

namespace ortgen {
namespace {

// The `index`th output of SplitMix64 from `state`.
uint64_t split_mix(uint64_t state, uint64_t index) {
  uint64_t bits = state + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

uint64_t system_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

RandomStream::RandomStream(int64_t seed, size_t row)
    : key_(split_mix(split_mix(seed < 0 ? system_seed() : static_cast<uint64_t>(seed), 0), row)) {}

double RandomStream::uniform(size_t position, size_t attempt) const {
  return static_cast<double>(split_mix(split_mix(key_, position), attempt) >> 11) * 0x1p-53;
}

}  // namespace ortgen
