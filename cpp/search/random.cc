#include "search/random.h"

#include <random>

namespace ortgen {

RandomKey RandomKey::from_seed(int64_t seed) {
  if (seed >= 0) return RandomKey(static_cast<uint64_t>(seed)).at(0);
  std::random_device device;
  return RandomKey(uint64_t{device()} << 32 | device());
}

}  // namespace ortgen
