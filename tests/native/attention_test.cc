#include <algorithm>
#include <numeric>

#include "kernel_tests.h"
#include "kernels/half.h"

namespace ortgen::testing {
namespace {

using namespace kernels;

void test_rotate(const Kernels& kernels, size_t size, size_t pairs, bool interleaved) {
  const std::vector<float> head = random_floats(size), cos = random_floats(pairs), sin = random_floats(pairs);
  std::vector<double> expected(head.begin(), head.end());
  for (size_t i = 0; i < pairs; ++i) {
    const size_t x = interleaved ? 2 * i : i, y = interleaved ? 2 * i + 1 : pairs + i;
    expected[x] = double{head[x]} * cos[i] - double{head[y]} * sin[i];
    expected[y] = double{head[x]} * sin[i] + double{head[y]} * cos[i];
  }
  for (double& value : expected) value *= 0.3;
  std::vector<float> output(size);
  kernels.rotate({size, pairs, interleaved, cos.data(), sin.data()}, head.data(), 0.3f, output.data());
  check_close(output, expected, 1e-6, "rotate");
}

// One head's keys and values, in shuffled pages whose unused slots hold NaN.
struct Cache {
  Cache(const Kernels& kernels, PageFormat page_format, size_t length)
      : format(page_format),
        keys(random_floats(length * format.head_size)),
        values(random_floats(length * format.head_size)),
        blocks(ceil_div(length, kPageTokens)),
        pages(blocks.size() * format.bytes(), std::byte{0xff}) {
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_bits);
    for (size_t i = 0; i < length; ++i)
      kernels.store(format, &keys[i * format.head_size], &values[i * format.head_size],
                    &pages[blocks[i / kPageTokens] * format.bytes()], i % kPageTokens);
    if (!format.half) return;
    for (auto* stored : {&keys, &values})
      for (float& value : *stored) value = to_float(to_half(value));
  }

  std::vector<double> reference(const float* query, Range visible, double softcap) const {
    const size_t size = format.head_size;
    std::vector<double> output(size);
    double total = 0;
    for (size_t position = visible.begin; position < visible.end; ++position) {
      const double score = std::inner_product(query, query + size, &keys[position * size], 0.0);
      const double weight = std::exp(softcap ? softcap * std::tanh(score / softcap) : score);
      total += weight;
      for (size_t i = 0; i < size; ++i) output[i] += weight * values[position * size + i];
    }
    for (double& value : output) value /= total;
    return output;
  }

  PageFormat format;
  std::vector<float> keys, values;
  std::vector<int32_t> blocks;
  std::vector<std::byte> pages;
};

std::vector<float> attend(const Kernels& kernels, const AttendArgs& args) {
  const size_t stride = args.format.partial_floats(), first = args.visible[0].begin / kSpanTokens;
  std::vector<float> totals(args.count * stride), partials(totals), output(args.count * args.format.head_size);
  kernels.attend(args, first, totals.data());
  for (size_t span = first + 1; span * kSpanTokens < args.visible[args.count - 1].end; ++span) {
    kernels.attend(args, span, partials.data());
    for (size_t i = 0; i < args.count; ++i) kernels.merge(args.format, &partials[i * stride], &totals[i * stride]);
  }
  for (size_t i = 0; i < args.count; ++i)
    kernels.finish(args.format, &totals[i * stride], &output[i * args.format.head_size]);
  return output;
}

// The last `count` positions ask.
void test_queries(const Kernels& kernels, const Cache& cache, size_t count, size_t window, float softcap) {
  const size_t size = cache.format.head_size, length = cache.keys.size() / size;
  const std::vector<float> queries = random_floats(count * size);
  AttendArgs args{cache.format, cache.pages.data(), cache.format.bytes(), cache.blocks.data(), softcap, queries.data(),
                  count};
  std::vector<double> expected;
  std::vector<float> alone;
  for (size_t i = 0; i < count; ++i) {
    const size_t end = length - count + i + 1;
    args.visible[i] = {end - std::min(end, window), end};
    std::ranges::copy(cache.reference(&queries[i * size], args.visible[i], softcap), std::back_inserter(expected));
    AttendArgs single = args;
    single.queries = &queries[i * size], single.count = 1, single.visible[0] = args.visible[i];
    std::ranges::copy(attend(kernels, single), std::back_inserter(alone));
  }
  const std::string what = std::to_string(count) + " queries of " + std::to_string(size) + " on " +
                           std::to_string(length) + " keys, window " + std::to_string(window);
  const std::vector<float> together = attend(kernels, args);
  check_close(together, expected, 5e-6, what);
  check(together == alone, what + ": a query alone gives the same bits");
}

}  // namespace

void test_attention(const Kernels& kernels) {
  for (const bool interleaved : {false, true}) {
    test_rotate(kernels, 64, 32, interleaved);
    test_rotate(kernels, 80, 19, interleaved);
    test_rotate(kernels, 8, 0, interleaved);
  }
  for (const PageFormat format : {PageFormat{64, true}, {40, true}, {8, false}, {80, false}}) {
    for (const size_t length : {1, 6, 33, 256, 259, 555}) {
      const Cache cache(kernels, format, length);
      for (size_t count = 1; count <= std::min(length, kMaxQueries); ++count) {
        test_queries(kernels, cache, count, length, 0);
        test_queries(kernels, cache, count, count % 2 ? 1 : 41, 2);
      }
    }
  }
}

}  // namespace ortgen::testing
