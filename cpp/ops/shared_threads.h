// The process's thread pools, which all models share.
#pragma once

#include <chrono>
#include <memory>

#include "ops/workers.h"

namespace ortgen {

// The pools of one size: as many as the CPU has room for, of which all but the first start when they are needed. So
// models that run one after another use the same threads, and models that run at once never spin on each other's cores.
class SharedThreads;

// Their threads end when the last holder lets go. A forked child starts its own.
std::shared_ptr<SharedThreads> shared_threads(size_t threads);

// How long callers have spent in jobs that were shared out. The clock starts at the first call, so that only benchmarks
// pay for it.
std::chrono::nanoseconds time_in_shared_jobs();

// The use of one of those pools. If all are busy, users take turns of a few milliseconds, in order of arrival. A thread
// holds one lease at a time.
class ThreadLease final : public Workers {
 public:
  struct Lane;

  explicit ThreadLease(SharedThreads& shared);
  ~ThreadLease() override;

  size_t threads() const override;
  void dispatch(const Job& job) override;

 private:
  void take_turn();
  void end_turn();

  SharedThreads& shared_;
  Lane* lane_ = nullptr;  // Null until there is something to share out.
  std::chrono::steady_clock::time_point since_;
};

}  // namespace ortgen
