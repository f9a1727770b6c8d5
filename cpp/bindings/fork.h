// Keeps a forked process from waiting for a lock whose holder stayed with the parent. A fork first waits for other
// threads to leave native code; they cannot come back, since the thread that forks has the GIL.
#pragma once

namespace ortgen::bindings {

// Says, for a scope, whether this thread may hold a lock of a model's or of ONNX Runtime's.
class MayHoldLocks {
 public:
  explicit MayHoldLocks(bool may);
  ~MayHoldLocks();
  MayHoldLocks(const MayHoldLocks&) = delete;
  MayHoldLocks& operator=(const MayHoldLocks&) = delete;

 private:
  bool before_;
};

// How many forks lie between the process that imported the module and this one.
int fork_depth();
// Whether a fork gave up waiting, so that any lock may be held for ever.
bool locks_are_lost();
void throw_if_locks_are_lost();

}  // namespace ortgen::bindings
