// Random draws addressed by position, so that batching, rewinding and speculation cannot shift them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ortgen {

// The draws of one row of one request.
class RandomStream {
 public:
  // A negative seed asks for one from the system.
  RandomStream(int64_t seed, size_t row);

  // Uniform in [0, 1). `attempt` tells apart several draws for one token.
  double uniform(size_t position, size_t attempt) const;

 private:
  uint64_t key_;
};

}  // namespace ortgen
