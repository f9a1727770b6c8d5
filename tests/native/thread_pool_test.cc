// Built with ThreadSanitizer, so a missing ordering fails even where the counts come out right.
#include "ops/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "check.h"
#include "ops/shared_threads.h"

using namespace ortgen;

// Leases outlast a turn, so they are also handed over between their jobs.
void check_leases() {
  const std::shared_ptr<SharedThreads> shared = shared_threads(3);
  testing::check(shared == shared_threads(3) && shared != shared_threads(2), "pools of one size are shared");
  std::atomic<bool> once_each = true;
  const auto use = [&] {
    for (size_t pass = 0; pass < 5; ++pass) {
      ThreadLease lease(*shared);
      for (size_t job = 0; job < 20; ++job) {
        std::vector<int> runs(2 + job);
        lease.for_each(runs.size(), [&](size_t task) { ++runs[task]; });
        if (std::ranges::any_of(runs, [](int count) { return count != 1; })) once_each = false;
        std::this_thread::sleep_for(std::chrono::microseconds(500));
      }
    }
  };
  std::vector<std::thread> users;
  for (size_t i = 0; i < 4; ++i) users.emplace_back(use);
  for (std::thread& user : users) user.join();
  testing::check(once_each, "every task runs once while users take turns");
}

int main() {
  check_leases();
  for (const size_t threads : {1, 2, 3, 16}) {
    ThreadPool pool(threads);
    bool once_each = true;
    for (size_t job = 0; job < 2000; ++job) {
      std::vector<int> runs(testing::random_bits() % 70);
      pool.for_each(runs.size(), [&](size_t task) { ++runs[task]; });
      once_each &= std::ranges::all_of(runs, [](int count) { return count == 1; });
    }
    testing::check(once_each, "every task runs once on " + std::to_string(threads) + " threads");

    // Each task waits for all the others, so this ends only if every sleeping helper wakes.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::atomic<size_t> arrived = 0;
    std::vector<std::thread::id> ids(threads);
    pool.for_each(threads, [&](size_t task) {
      ids[task] = std::this_thread::get_id();
      for (++arrived; arrived < threads;) std::this_thread::yield();
    });
    std::ranges::sort(ids);
    testing::check(std::ranges::adjacent_find(ids) == ids.end(), "every thread takes part after sleeping");
  }
  return testing::report();
}
