// Prints how many GB/s some threads can read from memory: the best of several ways to read 1 GiB.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

constexpr size_t kBytes = size_t{1} << 30;
using Line = long __attribute__((vector_size(32)));  // Half a cache line; the other half comes with it.

void read(const char* data, size_t bytes, size_t streams, size_t ahead) {
  const size_t length = bytes / streams / 64 * 64;
  Line sum{};
  for (size_t i = 0; i < length; i += 64) {
    for (const char* line = data + i; line < data + length * streams; line += length) {
      if (ahead) __builtin_prefetch(line + ahead);
      sum += *reinterpret_cast<const Line*>(line);
    }
  }
  [[maybe_unused]] volatile long kept = sum[0] + sum[1] + sum[2] + sum[3];
}

}  // namespace

int main(int, char** arguments) {
  const size_t threads = std::atoi(arguments[1]), share = kBytes / threads / 64 * 64;
  auto* data = static_cast<char*>(std::aligned_alloc(2 << 20, kBytes));
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 1, kBytes);
  double best = 0;
  for (const size_t streams : {1, 2, 4}) {
    for (const size_t ahead : {0, 1536}) {
      constexpr int kPasses = 4;
      const auto started = std::chrono::steady_clock::now();
      std::vector<std::thread> readers;
      for (size_t i = 0; i < threads; ++i)
        readers.emplace_back([=] {
          for (int pass = 0; pass < kPasses; ++pass) read(data + i * share, share, streams, ahead);
        });
      for (std::thread& reader : readers) reader.join();
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
      best = std::max(best, kPasses * kBytes / seconds.count() / 1e9);
    }
  }
  std::printf("%.2f\n", best);
}
