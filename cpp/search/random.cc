#include "search/random.h"

#include <random>

namespace ortgen {

RandomKey RandomKey::from_seed(int64_t seed) {
  if (seed >= 0) return RandomKey(static_cast<uint64_t>(seed)).at(0);
  thread_local std::random_device device;  // Making one asks the CPU for its features, which is slow in a VM.
  return RandomKey(uint64_t{device()} << 32 | device());
}

}  // namespace ortgen
