#include "ops/thread_pool.h"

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

bool has_tasks(uint64_t tasks) { return static_cast<uint32_t>(tasks) < tasks >> 32; }

}  // namespace

ThreadPool::ThreadPool(size_t threads) : shares_(threads) {
  try {
    for (size_t self = 1; self < threads; ++self) helpers_.emplace_back([this, self] { serve(self); });
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  for (Share& share : shares_) wake(share);
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::wake(Share& share) {
  if (share.asleep && share.asleep.exchange(0)) share.asleep.notify_one();
}

void ThreadPool::dispatch(const Job& job) {
  job_ = job;
  reported_.store(0, std::memory_order_relaxed);
  // Plain stores overlap their cache misses. A helper that falls asleep as its share arrives may miss it, which loses
  // nothing: the caller drains every share, and the next job wakes that helper.
  const size_t count = std::min(shares_.size(), job.tasks);
  for (size_t i = 0; i < count; ++i)
    shares_[i].tasks.store(job.tasks * (i + 1) / count << 32 | job.tasks * i / count, std::memory_order_release);
  for (size_t i = 1; i < count; ++i) wake(shares_[i]);

  size_t theirs = job.tasks;
  for (size_t i = 0; i < count; ++i) theirs -= drain(i, i == 0);
  while (!spin_until([&] { return reported_.load(std::memory_order_acquire) == theirs; })) std::this_thread::yield();
}

void ThreadPool::serve(size_t self) {
  Share& share = shares_[self];
  const auto has_news = [&] { return has_tasks(share.tasks) || stopping_; };
  while (!stopping_) {
    if (!spin_until(has_news)) {
      const auto bedtime = std::chrono::steady_clock::now() + kStayAwake;
      do std::this_thread::yield();
      while (!spin_until(has_news) && std::chrono::steady_clock::now() < bedtime);
      if (!has_news()) {
        share.asleep = 1;
        if (!has_news()) share.asleep.wait(1);
        share.asleep = 0;
      }
    }
    // It helps a few others, at doubling distances. If all looked at all, a job would cost the square of their number.
    size_t done = drain(self, true);
    for (size_t distance = 1; distance < shares_.size(); distance *= 2)
      done += drain((self + distance) % shares_.size(), false);
    if (done) reported_.fetch_add(done, std::memory_order_release);
  }
}

// The owner claims from the front and others from the back, so that the owner's prefetches stay useful. Claims shrink
// as the share does: few of them, and yet the threads finish together.
size_t ThreadPool::drain(size_t index, bool own) {
  std::atomic<uint64_t>& share = shares_[index].tasks;
  size_t done = 0;
  for (uint64_t tasks = share.load(std::memory_order_relaxed); has_tasks(tasks);) {
    const uint64_t next = static_cast<uint32_t>(tasks), end = tasks >> 32;
    const uint64_t count = kernels::ceil_div(end - next, 3), first = own ? next : end - count;
    const uint64_t rest = own ? tasks + count : tasks - (count << 32);
    if (!share.compare_exchange_weak(tasks, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
    for (uint64_t task = first; task < first + count; ++task) job_.call(job_.state, task);
    done += count;
    tasks = rest;
  }
  return done;
}

}  // namespace ortgen
