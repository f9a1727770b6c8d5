// Threads for jobs that last microseconds.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "ops/workers.h"

namespace ortgen {

// Each thread starts on its own share of the tasks, so it reads weights front to back, and then helps with the others'.
// The caller works too and waits only for tasks that were claimed: a thread that is asleep or has lost its core holds
// nothing up. A job disturbs no more threads than it has tasks. One job at a time.
class ThreadPool final : public Workers {
 public:
  explicit ThreadPool(size_t threads);
  ~ThreadPool() override { stop(); }

  size_t threads() const override { return shares_.size(); }
  void dispatch(const Job& job) override;

 private:
  // A helper watches only its own.
  struct alignas(64) Share {
    std::atomic<uint64_t> tasks = 0;  // The end in the high half, the next in the low.
    std::atomic<uint32_t> asleep = 0;
  };

  void serve(size_t self);
  size_t drain(size_t share, bool own);
  void wake(Share& share);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  std::atomic<bool> stopping_ = false;
  // Read only after claiming a task, and the next job cannot be posted until that task is reported.
  alignas(64) Job job_{};
  alignas(64) std::atomic<size_t> reported_ = 0;  // The job's tasks that helpers have finished.
};

}  // namespace ortgen
