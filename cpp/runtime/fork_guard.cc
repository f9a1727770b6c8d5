#include "runtime/fork_guard.h"

#include "os/os.h"
#include "runtime/errors.h"

namespace ortgen {

void ForkGuard::lock() {
  const uint64_t process = os::process_id();
  uint64_t state = state_.load();
  do {
    if (state >> 32 != process && static_cast<uint32_t>(state) > 0) {
      throw ArgumentError(
          "this process was forked while another thread was running a model, so that model cannot run here: fork "
          "while it is idle, or use the spawn start method");
    }
  } while (!state_.compare_exchange_weak(state, (process << 32) + static_cast<uint32_t>(state) + 1));
}

}  // namespace ortgen
