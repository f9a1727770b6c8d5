#include "ops/shared_threads.h"

#include <map>
#include <mutex>

#include "ops/thread_pool.h"
#include "os/os.h"

namespace ortgen {

// A pool and its queue. Whoever holds the ticket numbered `serving` has the turn.
struct ThreadLease::Lane {
  std::atomic<uint32_t> tickets = 0, serving = 0;
  std::unique_ptr<ThreadPool> pool;

  uint32_t users() const { return tickets - serving; }
};

class SharedThreads {
 public:
  explicit SharedThreads(size_t count)
      : threads(count), lanes(std::max<size_t>(1, std::thread::hardware_concurrency() / count)) {
    lanes[0].pool = std::make_unique<ThreadPool>(count);
  }

  const size_t threads;
  std::vector<ThreadLease::Lane> lanes;
};

namespace {

constexpr auto kTurn = std::chrono::milliseconds(5);

std::atomic<bool> times_jobs = false;
std::atomic<int64_t> job_nanoseconds = 0;

class PoolRegistry {
 public:
  // Never destroyed: a daemon thread may load a model while the process ends.
  static PoolRegistry& instance() {
    static PoolRegistry& registry = *new PoolRegistry;
    return registry;
  }

  std::shared_ptr<SharedThreads> of_size(size_t threads) {
    std::scoped_lock lock(mutex_);
    std::shared_ptr<SharedThreads> shared = by_size_[threads].lock();
    if (!shared) by_size_[threads] = shared = std::make_shared<SharedThreads>(threads);
    return shared;
  }

 private:
  PoolRegistry() {
    os::on_fork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                [] { instance().forget_threads(); });
  }

  // A forked child has the handles but neither the helpers nor the threads that were queuing.
  void forget_threads() {
    for (const auto& [threads, weak] : by_size_) {
      const std::shared_ptr<SharedThreads> shared = weak.lock();
      for (size_t i = 0; shared && i < shared->lanes.size(); ++i) {
        static_cast<void>(shared->lanes[i].pool.release());
        shared->lanes[i].serving = shared->lanes[i].tickets = 0;
      }
    }
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::map<size_t, std::weak_ptr<SharedThreads>> by_size_;
};

}  // namespace

std::shared_ptr<SharedThreads> shared_threads(size_t threads) {
  return PoolRegistry::instance().of_size(std::max<size_t>(threads, 1));
}

std::chrono::nanoseconds time_in_shared_jobs() {
  times_jobs = true;
  return std::chrono::nanoseconds(job_nanoseconds);
}

ThreadLease::ThreadLease(SharedThreads& shared) : shared_(shared) {}

ThreadLease::~ThreadLease() {
  if (lane_) end_turn();
}

size_t ThreadLease::threads() const { return shared_.threads; }

void ThreadLease::dispatch(const Job& job) {
  if (shared_.threads == 1) {
    for (size_t task = 0; task < job.tasks; ++task) job.call(job.state, task);
    return;
  }
  if (lane_ && lane_->users() > 1 && std::chrono::steady_clock::now() - since_ > kTurn) end_turn();
  if (!lane_) take_turn();
  if (!lane_->pool) lane_->pool = std::make_unique<ThreadPool>(shared_.threads);
  if (!times_jobs.load(std::memory_order_relaxed)) return lane_->pool->dispatch(job);
  const auto start = std::chrono::steady_clock::now();
  lane_->pool->dispatch(job);
  job_nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

void ThreadLease::take_turn() {
  lane_ = &*std::ranges::min_element(shared_.lanes, {}, &Lane::users);
  const uint32_t ticket = lane_->tickets++;
  for (uint32_t serving; (serving = lane_->serving) != ticket;) lane_->serving.wait(serving);
  since_ = std::chrono::steady_clock::now();
}

void ThreadLease::end_turn() {
  ++lane_->serving;
  if (lane_->users() > 0) lane_->serving.notify_all();
  lane_ = nullptr;
}

}  // namespace ortgen
