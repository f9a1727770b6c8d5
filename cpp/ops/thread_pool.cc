#include "ops/thread_pool.h"

#include <unistd.h>

#include <chrono>

namespace ortgen {
namespace {

// Longer than the gap between two tokens, so that a generation loop never pays for a wake-up.
constexpr auto kStayAwake = std::chrono::milliseconds(1);

// Spins for some microseconds. Between such spells, callers offer the core to whoever else needs it.
template <class Ready>
bool spin_until(Ready ready) {
  for (int turn = 0; turn < 512; ++turn) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(size_t threads) : shares_(threads) {
  try {
    start();
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() == process_)
    stop();
  else
    static_cast<void>(helpers_.release());  // A forked child has the handles but not the threads.
}

void ThreadPool::restart_if_forked() {
  if (getpid() == process_) return;
  static_cast<void>(helpers_.release());
  start();
}

void ThreadPool::start() {
  helpers_ = std::make_unique<std::vector<std::thread>>();
  process_ = getpid();
  for (size_t self = 1; self < shares_.size(); ++self) helpers_->emplace_back([this, self] { serve(self); });
}

void ThreadPool::stop() {
  stopping_ = true;
  ++posted_;
  posted_.notify_all();
  if (!helpers_) return;
  for (std::thread& helper : *helpers_) helper.join();
}

void ThreadPool::dispatch(const Job& job) {
  job_ = job;
  reported_.store(0, std::memory_order_relaxed);
  const size_t count = shares_.size();
  for (size_t i = 0; i < count; ++i)
    shares_[i].tasks.store(job.tasks * (i + 1) / count << 32 | job.tasks * i / count, std::memory_order_release);
  ++posted_;
  posted_.notify_all();

  const size_t theirs = job.tasks - work(0);
  while (!spin_until([&] { return reported_.load(std::memory_order_acquire) == theirs; })) std::this_thread::yield();
}

void ThreadPool::serve(size_t self) {
  for (uint32_t seen = 0;;) {
    const auto has_news = [&] { return posted_.load(std::memory_order_acquire) != seen; };
    if (!spin_until(has_news)) {
      const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
      do std::this_thread::yield();
      while (!spin_until(has_news) && std::chrono::steady_clock::now() < bedtime);
      posted_.wait(seen);
    }
    seen = posted_.load();
    if (stopping_) return;
    if (const size_t done = work(self)) reported_.fetch_add(done, std::memory_order_release);
  }
}

size_t ThreadPool::work(size_t self) {
  size_t done = 0;
  for (size_t offset = 0; offset < shares_.size(); ++offset) {
    std::atomic<uint64_t>& share = shares_[(self + offset) % shares_.size()].tasks;
    // The owner claims from the front and others from the back, so that the owner's prefetches stay useful.
    // Claims shrink as the share does: few of them, and yet the threads finish together.
    const bool own = offset == 0;
    for (uint64_t tasks = share.load(std::memory_order_relaxed); static_cast<uint32_t>(tasks) < tasks >> 32;) {
      const uint64_t next = static_cast<uint32_t>(tasks), end = tasks >> 32;
      const uint64_t count = kernels::ceil_div(end - next, 3), first = own ? next : end - count;
      const uint64_t rest = own ? tasks + count : tasks - (count << 32);
      if (!share.compare_exchange_weak(tasks, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
      for (uint64_t task = first; task < first + count; ++task) job_.call(job_.state, task);
      done += count;
      tasks = rest;
    }
  }
  return done;
}

}  // namespace ortgen
