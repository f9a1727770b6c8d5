// Keeps a forked process from waiting for ever on a lock whose holder stayed with the parent.
#pragma once

#include <atomic>
#include <cstdint>

namespace ortgen {

// Any number of threads may hold it at once, and nobody waits for it: it only counts them. Hold it, as with
// std::scoped_lock, around the use of the locks that it stands for.
class ForkGuard {
 public:
  // Throws ArgumentError if it was held when this process was forked.
  void lock();
  void unlock() { --state_; }

 private:
  std::atomic<uint64_t> state_ = 0;  // The holders' process id in the high half, and their count in the low.
};

}  // namespace ortgen
