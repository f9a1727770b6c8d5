// Rotary embedding, and attention over pages of keys and values.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

void rotate(const RotaryArgs& args, const float* head, float scale, float* output) {
  const size_t pairs = args.pairs;
  if (args.interleaved) {
    for (size_t i = 0; i < pairs; ++i) {
      const float x = head[2 * i], y = head[2 * i + 1];
      output[2 * i] = (x * args.cos[i] - y * args.sin[i]) * scale;
      output[2 * i + 1] = (y * args.cos[i] + x * args.sin[i]) * scale;
    }
  } else {
    for (size_t i = 0; i < pairs; i += kPanel) {
      const size_t left = pairs - i;
      const Floats x = load_up_to(head + i, left), y = load_up_to(head + pairs + i, left);
      const Floats cos = load_up_to(args.cos + i, left), sin = load_up_to(args.sin + i, left);
      store_up_to((x * cos - y * sin) * splat(scale), output + i, left);
      store_up_to((y * cos + x * sin) * splat(scale), output + pairs + i, left);
    }
  }
  for (size_t i = 2 * pairs; i < args.head_size; ++i) output[i] = head[i] * scale;
}

ORTGEN_INLINE void store_cached(Floats value, float* target) { store(value, target); }
// Saturating keeps infinities out of the cache, where a weight of 0 would turn them into NaN for earlier tokens.
ORTGEN_INLINE void store_cached(Floats value, Half* target) {
  store(min(max(value, splat(-kHalfMax)), splat(kHalfMax)), target);
}

template <class Element>
void store_in(PageFormat format, const float* key, const float* value, Element* page, size_t slot) {
  const size_t size = format.head_size;
  Element* values = page + size * kPageTokens + slot * format.value_stride();
  for (size_t i = 0; i < size; i += kPanel) {
    store_cached(load_up_to(value + i, size - i), values + i);
    Element keys[kPanel];
    store_cached(load_up_to(key + i, size - i), keys);
    for (size_t j = 0; j < smaller(kPanel, size - i); ++j) page[(i + j) * kPageTokens + slot] = keys[j];
  }
}

void store_token(PageFormat format, const float* key, const float* value, std::byte* page, size_t slot) {
  if (format.half) return store_in(format, key, value, reinterpret_cast<Half*>(page), slot);
  store_in(format, key, value, reinterpret_cast<float*>(page), slot);
}

// Scores to weights, in place; `finish` divides by their sum. Lanes outside `visible` become 0, which changes no sum.
void softmax(float* scores, Range computed, Range visible, float softcap, float* statistics) {
  float* const row = scores + computed.begin;
  const size_t count = computed.end - computed.begin;
  if (softcap > 0) {
    for (size_t i = 0; i < count; i += kPanel)
      store(tanh(load(row + i) * splat(1 / softcap)) * splat(softcap), row + i);
  }
  for (size_t i = computed.begin; i < smaller(visible.begin, computed.end); ++i) scores[i] = -kInfinity;
  for (size_t i = larger(visible.end, computed.begin); i < computed.end; ++i) scores[i] = -kInfinity;

  Floats largest = splat(-0x1p126f);  // Finite even if nothing is visible.
  for (size_t i = 0; i < count; i += kPanel) largest = max(load(row + i), largest);
  statistics[0] = max_lanes(largest);
  const Floats shift = splat(statistics[0]);
  Floats sum = splat(0);
  for (size_t i = 0; i < count; i += kPanel) {
    const Floats weight = exp(load(row + i) - shift);
    store(weight, row + i);
    sum = sum + weight;
  }
  statistics[1] = sum_lanes(sum);
}

// Prefetches a head's pages a little at a time, so that memory is busy while the sums run.
class Lookahead {
 public:
  Lookahead(const AttendArgs& args, size_t span) : args_(args) {
    if (!args.prefetch) return;
    // Each span fetches the next. The first must also fetch itself, at twice the pace.
    const size_t start = span * kSpanTokens, begin = args.visible[0].begin;
    pace_ = begin >= start ? 2 : 1;
    page_ = (begin >= start ? begin + kPageTokens : start + kSpanTokens) / kPageTokens;
    end_ = ceil_div(args.visible[args.count - 1].end, kPageTokens);
  }

  // For a loop that uses `stride` bytes in each of its turns.
  ORTGEN_INLINE Prefetch take(size_t turns, size_t stride) {
    if (page_ >= end_) return {args_.pages, 0};
    const std::byte* page = args_.pages + static_cast<size_t>(args_.blocks[page_]) * args_.block_bytes;
    const Prefetch prefetch{page + offset_, stride * pace_};
    if ((offset_ += turns * prefetch.stride) >= args_.format.bytes()) ++page_, offset_ = 0;
    return prefetch;
  }

 private:
  const AttendArgs& args_;
  size_t pace_ = 0, page_ = 0, end_ = 0, offset_ = 0;
};

// One span, for kRows queries. Positions are counted from the start of the span.
template <class Element, size_t kRows>
class SpanAttention {
 public:
  SpanAttention(const AttendArgs& args, size_t span)
      : args_(args),
        start_(span * kSpanTokens),
        seen_{relative(args.visible[0].begin), relative(args.visible[kRows - 1].end)},
        pages_{seen_.begin / kPageTokens, ceil_div(seen_.end, kPageTokens)},
        lookahead_(args, span) {}

  void run(float* partials) {
    const size_t stride = args_.format.value_stride();
    for (size_t page = pages_.begin; page < pages_.end; ++page) score(page);
    for (size_t r = 0; r < kRows; ++r) {
      softmax(weights_[r], {pages_.begin * kPageTokens, pages_.end * kPageTokens},
              {relative(args_.visible[r].begin), relative(args_.visible[r].end)}, args_.softcap,
              partials + r * args_.format.partial_floats() + stride);
    }
    size_t column = 0;
    for (; column + kColumns * kPanel <= stride; column += kColumns * kPanel) mix<kColumns>(column, partials);
    if (column < stride) mix<1>(column, partials);
  }

 private:
  static constexpr size_t kColumns = 3 * kRows <= kFloatRows ? 2 : 1;  // As many sums as fit in registers.

  size_t relative(size_t position) const { return smaller(larger(position, start_) - start_, kSpanTokens); }

  const Element* keys(size_t page) const {
    const auto block = static_cast<size_t>(args_.blocks[start_ / kPageTokens + page]);
    return reinterpret_cast<const Element*>(args_.pages + block * args_.block_bytes);
  }

  void score(size_t page) {
    const size_t size = args_.format.head_size;
    for (size_t slot = 0; slot < kPageTokens; slot += kColumns * kPanel) {
      Floats sums[kRows][kColumns];
      for (auto& row : sums)
        for (Floats& sum : row) sum = splat(0);
      accumulate(sums, args_.queries, size, keys(page) + slot, kPageTokens, size,
                 lookahead_.take(size, kColumns * kPanel * sizeof(Element)));
      for (size_t r = 0; r < kRows; ++r)
        for (size_t c = 0; c < kColumns; ++c) store(sums[r][c], weights_[r] + page * kPageTokens + slot + c * kPanel);
    }
  }

  template <size_t kWidth>
  void mix(size_t column, float* partials) {
    const size_t stride = args_.format.value_stride();
    Floats sums[kRows][kWidth];
    for (auto& row : sums)
      for (Floats& sum : row) sum = splat(0);
    for (size_t page = pages_.begin; page < pages_.end; ++page) {
      const size_t first = larger(seen_.begin, page * kPageTokens), end = smaller(seen_.end, (page + 1) * kPageTokens);
      const Element* values = keys(page) + args_.format.head_size * kPageTokens + first % kPageTokens * stride;
      accumulate(sums, weights_[0] + first, kSpanTokens, values + column, stride, end - first,
                 lookahead_.take(kPageTokens, kWidth * kPanel * sizeof(Element)));
    }
    for (size_t r = 0; r < kRows; ++r)
      for (size_t c = 0; c < kWidth; ++c)
        store(sums[r][c], partials + r * args_.format.partial_floats() + column + c * kPanel);
  }

  const AttendArgs& args_;
  const size_t start_;
  const Range seen_;  // By any of the queries.
  const Range pages_;
  Lookahead lookahead_;
  alignas(64) float weights_[kRows][kSpanTokens];
};

void attend(const AttendArgs& args, size_t span, float* partials) {
  with_constant<kMaxQueries>(args.count, [&]<size_t kRows>() {
    if (args.format.half) return SpanAttention<Half, kRows>(args, span).run(partials);
    SpanAttention<float, kRows>(args, span).run(partials);
  });
}

// A span with nothing visible gets a factor of exactly 0 and leaves the other a factor of exactly 1.
void merge(PageFormat format, const float* partial, float* total) {
  const size_t stride = format.value_stride();
  const float largest = partial[stride] > total[stride] ? partial[stride] : total[stride];
  const Floats kept = exp(splat(total[stride] - largest)), added = exp(splat(partial[stride] - largest));
  for (size_t i = 0; i < stride; i += kPanel) store(load(total + i) * kept + load(partial + i) * added, total + i);
  total[stride] = largest;
  total[stride + 1] = total[stride + 1] * max_lanes(kept) + partial[stride + 1] * max_lanes(added);
}

void finish(PageFormat format, const float* total, float* output) {
  const Floats scale = splat(1 / total[format.value_stride() + 1]);
  for (size_t i = 0; i < format.head_size; i += kPanel)
    store_up_to(load(total + i) * scale, output + i, format.head_size - i);
}

}  // namespace
}  // namespace ortgen::kernels
