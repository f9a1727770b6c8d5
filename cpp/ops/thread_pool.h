// Threads for jobs that last microseconds.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "ops/workers.h"

namespace ortgen {

// Each thread starts on its own share of the tasks, so it reads weights front to back, and then helps with the others'.
// The caller works too and waits only for tasks that were claimed: a thread that is asleep or has lost its core holds
// nothing up. One job at a time.
class ThreadPool final : public Workers {
 public:
  explicit ThreadPool(size_t threads);
  ~ThreadPool() override;

  size_t threads() const override { return shares_.size(); }
  // A forked child has none of the helpers, so this starts its own. It costs a system call: use it between passes.
  void restart_if_forked();

 private:
  struct alignas(64) Share {
    std::atomic<uint64_t> tasks = 0;  // The end in the high half, the next in the low.
  };

  void dispatch(const Job& job) override;
  void serve(size_t self);
  size_t work(size_t self);
  void start();
  void stop();

  std::vector<Share> shares_;
  std::unique_ptr<std::vector<std::thread>> helpers_;
  pid_t process_ = 0;  // The one in which the helpers run.
  // Read only after claiming a task, and the next job cannot be posted until that task is reported.
  alignas(64) Job job_{};
  std::atomic<uint32_t> posted_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<size_t> reported_ = 0;  // The job's tasks that helpers have finished.
};

}  // namespace ortgen
