#include <algorithm>
#include <numeric>

#include "kernel_tests.h"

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
  Cache(const Kernels& kernels, PageFormat page_format, std::vector<float> all_keys, std::vector<float> all_values)
      : format(page_format),
        length(all_keys.size() / format.head_size),
        keys(std::move(all_keys)),
        values(std::move(all_values)),
        blocks(ceil_div(length, kPageTokens)),
        pages(blocks.size() * format.bytes(), std::byte{0xff}) {
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_bits);
    for (size_t i = 0; i < length; ++i)
      kernels.store(format, &keys[i * format.head_size], &values[i * format.head_size],
                    &pages[blocks[i / kPageTokens] * format.bytes()], i % kPageTokens);
    read_back(keys, read_key);
    read_back(values, read_value);
  }

  // Replaces `heads` with what the pages hold, which is what attention must then use.
  void read_back(std::vector<float>& heads, decltype(read_key) read) {
    const double step = format.bits == 32 ? 0 : format.bits == 16 ? 1.0 / 2047 : 1.0 / 127;
    std::vector<float> stored(format.head_size);
    bool nearest = true;
    for (size_t i = 0; i < length; ++i) {
      read(format, &pages[blocks[i / kPageTokens] * format.bytes()], i % kPageTokens, stored.data());
      float* head = &heads[i * format.head_size];
      double largest = 0;
      for (size_t k = 0; k < format.head_size; ++k) largest = std::max<double>(largest, std::abs(head[k]));
      for (size_t k = 0; k < format.head_size; ++k) nearest &= std::abs(stored[k] - head[k]) <= largest * step * 0.501;
      std::ranges::copy(stored, head);
    }
    check(nearest, "a page rounds to the nearest level at " + std::to_string(format.bits) + " bits");
  }

  std::vector<double> reference(const float* query, Range visible, double softcap, const float* bias) const {
    const size_t size = format.head_size;
    std::vector<double> output(size);
    double total = 0;
    for (size_t position = visible.begin; position < visible.end; ++position) {
      const double score = std::inner_product(query, query + size, &keys[position * size], 0.0);
      const double weight =
          std::exp((softcap ? softcap * std::tanh(score / softcap) : score) + (bias ? bias[position] : 0));
      total += weight;
      for (size_t i = 0; i < size; ++i) output[i] += weight * values[position * size + i];
    }
    for (double& value : output) value /= total;
    return output;
  }

  PageFormat format;
  size_t length;
  std::vector<float> keys, values;
  std::vector<int32_t> blocks;
  std::vector<std::byte> pages;
};

// Each span is merged into the totals by the kernel, or if `apart` is summed alone and merged afterwards. The biases
// are given for all the positions.
std::vector<float> attend(const Kernels& kernels, AttendArgs args, bool apart) {
  const float* const* const whole_biases = args.biases;
  std::vector<const float*> biases(args.count);
  if (whole_biases) args.biases = biases.data();
  const size_t stride = args.format.partial_floats(), size = args.format.head_size;
  std::vector<float> empty(args.count * stride), output(args.count * size);
  for (size_t i = 0; i < args.count; ++i) empty[i * stride + args.format.width()] = kNoScore;
  std::vector<float> totals = empty;
  for (size_t span = args.visible[0].begin / kSpanTokens; span * kSpanTokens < args.visible[args.count - 1].end;
       ++span) {
    std::vector<float> partials = empty;
    for (size_t i = 0; whole_biases && i < args.count; ++i) biases[i] = whole_biases[i] + span * kSpanTokens;
    kernels.attend(args, span, (apart ? partials : totals).data());
    for (size_t i = 0; apart && i < args.count; ++i)
      kernels.merge(args.format, &partials[i * stride], &totals[i * stride]);
  }
  for (size_t i = 0; i < args.count; ++i) kernels.finish(args.format, &totals[i * stride], &output[i * size]);
  return output;
}

// The last positions ask.
void test_queries(const Kernels& kernels, const Cache& cache, const std::vector<float>& queries, size_t window,
                  float softcap, bool biased = false) {
  const size_t size = cache.format.head_size, width = cache.format.width(), count = queries.size() / size;
  std::vector<float> prepared(count * width, NAN), alone;
  std::vector<Range> visible(count);
  const std::vector<float> by_distance = random_floats(cache.length + count + kSpanTokens);
  std::vector<const float*> biases(count);
  const AttendArgs args{cache.format,
                        cache.pages.data(),
                        cache.format.bytes(),
                        cache.blocks.data(),
                        softcap,
                        prepared.data(),
                        count,
                        visible.data(),
                        biased ? biases.data() : nullptr};
  std::vector<double> expected;
  for (size_t i = 0; i < count; ++i) {
    const size_t end = cache.length - count + i + 1;
    visible[i] = {end - std::min(end, window), end};
    if (biased) biases[i] = &by_distance[count - i];
    std::copy_n(&queries[i * size], size, &prepared[i * width]);
    kernels.prepare_query(cache.format, &prepared[i * width]);
    std::ranges::copy(cache.reference(&queries[i * size], visible[i], softcap, biases[i]),
                      std::back_inserter(expected));
    AttendArgs single = args;
    single.queries = &prepared[i * width], single.count = 1, single.visible = &visible[i];
    if (biased) single.biases = &biases[i];
    std::ranges::copy(attend(kernels, single, true), std::back_inserter(alone));
  }
  const std::string what = std::to_string(count) + " queries of " + std::to_string(size) + " on " +
                           std::to_string(cache.length) + " keys of " + std::to_string(cache.format.bits) +
                           " bits, window " + std::to_string(window);
  const std::vector<float> together = attend(kernels, args, false);
  // In an integer format the queries and the weights are rounded to 16 bits.
  check_close(together, expected, cache.format.integer() ? 5e-4 : 5e-6, what);
  check(together == alone, what + ": a query alone gives the same bits");
}

// Every product and every weight at its largest, so that a sum that could overflow would.
void test_extremes(const Kernels& kernels, PageFormat format) {
  std::vector<float> keys(kSpanTokens * format.head_size, 0.1f), values(keys.size(), 1.0f);
  test_queries(kernels, Cache(kernels, format, keys, values), std::vector<float>(format.head_size, 0.1f), kSpanTokens,
               0);
  std::fill_n(keys.begin(), format.head_size, -0.1f);
  std::fill_n(values.begin(), format.head_size, -1.0f);
  test_queries(kernels, Cache(kernels, format, keys, values), std::vector<float>(format.head_size, -0.1f), kSpanTokens,
               0);
}

}  // namespace

void test_attention(const Kernels& kernels) {
  for (const bool interleaved : {false, true}) {
    test_rotate(kernels, 64, 32, interleaved);
    test_rotate(kernels, 80, 19, interleaved);
    test_rotate(kernels, 8, 0, interleaved);
  }
  for (const PageFormat format : {PageFormat{64, 16}, {41, 16}, {24, 8}, {8, 32}, {80, 32}}) {
    for (const size_t length : {1, 6, 33, 256, 259, 555}) {
      const size_t size = format.head_size;
      const Cache cache(kernels, format, random_floats(length * size), random_floats(length * size));
      for (size_t count = 1; count <= std::min<size_t>(length, 19); count += count < 8 ? 1 : 11) {
        test_queries(kernels, cache, random_floats(count * size), length, 0);
        test_queries(kernels, cache, random_floats(count * size), count % 2 ? 1 : 41, 2);
        test_queries(kernels, cache, random_floats(count * size), length, count % 2 * 2.0f, true);
      }
    }
  }
  for (const int bits : {8, 16}) test_extremes(kernels, {kMaxHeadSize, bits});
}

}  // namespace ortgen::testing
