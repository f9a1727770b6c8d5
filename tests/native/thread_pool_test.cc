// Built with ThreadSanitizer, so a missing ordering fails even where the counts come out right.
#include "ops/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "check.h"

int main() {
  using namespace ortgen;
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
