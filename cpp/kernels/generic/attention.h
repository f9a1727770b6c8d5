// Attention over pages of keys and values.
#pragma once

#include <type_traits>

#include "kernels/generic/heads.h"

namespace ortgen::kernels {
namespace {

// A span with nothing visible gets a factor of exactly 0 and leaves the other a factor of exactly 1.
void merge(PageFormat format, const float* partial, float* total) {
  const size_t width = format.width();
  const float largest = partial[width] > total[width] ? partial[width] : total[width];
  const Floats kept = exp(splat(total[width] - largest)), added = exp(splat(partial[width] - largest));
  for (size_t i = 0; i < width; i += kPanel) store(load(total + i) * kept + load(partial + i) * added, total + i);
  total[width] = largest;
  total[width + 1] = total[width + 1] * first_lane(kept) + partial[width + 1] * first_lane(added);
}

void finish(PageFormat format, const float* total, float* output) {
  const Floats scale = splat(1 / total[format.width() + 1]);
  for (size_t i = 0; i < format.head_size; i += kPanel)
    store_up_to(load(total + i) * scale, output + i, format.head_size - i);
}

// Caps the scores, adds any bias, hides those outside `visible`, and returns the largest.
ORTGEN_INLINE float mask_scores(float* scores, Range computed, Range visible, float softcap, const float* bias) {
  if (softcap > 0) {
    for (size_t i = computed.begin; i < computed.end; i += kPanel)
      store(tanh(load(scores + i) * splat(1 / softcap)) * splat(softcap), scores + i);
  }
  for (size_t i = computed.begin; bias && i < computed.end; i += kPanel)
    store(load(scores + i) + load(bias + i), scores + i);
  for (size_t i = computed.begin; i < smaller(visible.begin, computed.end); ++i) scores[i] = -kInfinity;
  for (size_t i = larger(visible.end, computed.begin); i < computed.end; ++i) scores[i] = -kInfinity;

  Floats largest = splat(kNoScore);
  for (size_t i = computed.begin; i < computed.end; i += kPageTokens)
    largest = max(max(load(scores + i), load(scores + i + kPanel)), largest);
  return max_lanes(largest);
}

// Scores to weights, in place. Returns their sum, by which `finish` divides. Hidden ones become 0, which changes no
// sum.
ORTGEN_INLINE float exponentiate(float* scores, Range computed, float largest) {
  Floats sum = splat(0);
  for (size_t i = computed.begin; i < computed.end; i += kPanel) {
    const Floats weight = exp(load(scores + i) - splat(largest));
    store(weight, scores + i);
    sum = sum + weight;
  }
  return sum_lanes(sum);
}

// The same for integer pages, where each weight also takes its value's scale. `unit` is set to the finest step in which
// they can be rounded without overflow.
ORTGEN_INLINE float exponentiate_scaled(float* scores, const float* value_scales, Range computed, float largest,
                                        float& unit) {
  Floats sum = splat(0), scaled_sum = splat(0), scaled_peak = splat(0);
  for (size_t i = computed.begin; i < computed.end; i += kPanel) {
    const Floats below = load(scores + i) - splat(largest), negligible = splat(-50);
    const Floats weight = zero_where_less(below, negligible, rough_exp(max(negligible, below)));
    // Where nothing is visible, the page may hold anything.
    const Floats scaled = zero_where_less(below, negligible, weight * load(value_scales + i));
    store(scaled, scores + i);
    sum = sum + weight;
    scaled_sum = scaled_sum + scaled;
    scaled_peak = max(scaled, scaled_peak);
  }
  const float by_peak = max_lanes(scaled_peak) * (1 / kWordMax), by_sum = sum_lanes(scaled_sum) * (1 / kWeightSumMax);
  unit = by_peak > by_sum ? by_peak : by_sum;
  return sum_lanes(sum);
}

// Prefetches a head's pages a little at a time, so that memory is busy while the sums run.
class Lookahead {
 public:
  Lookahead(const AttendArgs& args, size_t span) : args_(args) {
    // Each span fetches the next. The first must also fetch itself, at twice the pace.
    const size_t start = span * kSpanTokens, begin = args.visible[0].begin;
    pace_ = begin >= start ? 2 : 1;
    page_ = (begin >= start ? begin + kPageTokens : start + kSpanTokens) / kPageTokens;
    end_ = smaller(ceil_div(args.visible[args.count - 1].end, kPageTokens), (span + 2) * kSpanTokens / kPageTokens);
  }

  // For a loop that uses `stride` bytes in each of its turns.
  ORTGEN_INLINE Prefetch take(size_t turns, size_t stride) {
    if (page_ >= end_) return {args_.pages, 0};
    const std::byte* page = args_.pages + static_cast<size_t>(args_.blocks[page_]) * args_.block_bytes;
    const Prefetch prefetch{page + offset_, stride * pace_};
    const size_t scales = args_.format.scales_start();
    if ((offset_ += turns * prefetch.stride) >= scales) {
      for (size_t line = scales; line < args_.format.bytes(); line += 64) __builtin_prefetch(page + line);
      ++page_, offset_ = 0;
    }
    return prefetch;
  }

 private:
  const AttendArgs& args_;
  size_t pace_ = 0, page_ = 0, end_ = 0, offset_ = 0;
};

// One span, for as many queries at a time as the registers hold. Positions are counted from the start of the span.
template <class Element>
class SpanAttention {
 public:
  SpanAttention(const AttendArgs& args, size_t span)
      : args_(args), format_(args.format), start_(span * kSpanTokens), lookahead_(args, span) {}

  void run(float* totals) {
    const size_t step = ceil_div(args_.count, ceil_div(args_.count, kFloatRows));
    for (size_t first = 0; first < args_.count; first += step) {
      const size_t count = smaller(step, args_.count - first);
      seen_ = {relative(args_.visible[first].begin), relative(args_.visible[first + count - 1].end)};
      if (seen_.begin >= seen_.end) continue;
      pages_ = {seen_.begin / kPageTokens, ceil_div(seen_.end, kPageTokens)};
      with_constant<kFloatRows>(count, [&]<size_t kRows>() { score<kRows>(args_.queries + first * format_.width()); });
      softmax(first, count);
      with_constant<kFloatRows>(count, [&]<size_t kRows>() { mix<kRows>(); });
      for (size_t r = 0; r < count; ++r) merge(format_, partial(r), totals + (first + r) * format_.partial_floats());
    }
  }

 private:
  static constexpr bool kInteger = !std::is_same_v<Element, float>;
  static constexpr size_t kDepth = kInteger ? 2 : 1;  // The products that one lane adds at a time.
  static constexpr size_t kVector = kPanel * kDepth;
  using Sum = std::conditional_t<kInteger, Ints, Floats>;
  using Left = std::conditional_t<kInteger, int16_t, float>;
  // As many sums as fit in registers.
  template <size_t kRows>
  static constexpr size_t kColumns = 2 * kRows <= kFloatRows * kWidePanels ? 2 : 1;

  size_t relative(size_t position) const { return smaller(larger(position, start_) - start_, kSpanTokens); }
  float* partial(size_t row) { return partials_ + row * format_.partial_floats(); }

  const std::byte* page_at(size_t page) const {
    return args_.pages + static_cast<size_t>(args_.blocks[start_ / kPageTokens + page]) * args_.block_bytes;
  }

  template <size_t kRows>
  [[gnu::noinline]] void score(const float* queries) {
    const size_t width = format_.width(), depth = ceil_div(format_.head_size, kDepth);
    for (size_t page = pages_.begin; page < pages_.end; ++page) {
      const auto* scales = reinterpret_cast<const float*>(page_at(page) + format_.scales_start());
      for (size_t slot = 0; slot < kPageTokens; slot += kColumns<kRows> * kPanel) {
        Sum sums[kRows][kColumns<kRows>] = {};
        const auto* keys = reinterpret_cast<const Element*>(page_at(page)) + slot * kDepth;
        accumulate(sums, reinterpret_cast<const Left*>(queries), width * kDepth,
                   Columns<Element>{keys, kPageTokens * kDepth, kVector}, depth,
                   lookahead_.take(depth, kColumns<kRows> * kVector * sizeof(Element)));
        for (size_t c = 0; c < kColumns<kRows>; ++c) {
          const size_t lane = slot + c * kPanel, position = page * kPageTokens + lane;
          if constexpr (kInteger) store(load(scales + kPageTokens + lane), value_scales_ + position);
          for (size_t r = 0; r < kRows; ++r) {
            if constexpr (kInteger)
              store(to_floats(sums[r][c]) * load(scales + lane) * splat(queries[(r + 1) * width - 1]),
                    weights_[r] + position);
            else
              store(sums[r][c], weights_[r] + position);
          }
        }
      }
    }
  }

  // Each stage is done for all the rows before the next, so that one row's reductions overlap another's loop.
  [[gnu::noinline]] void softmax(size_t first, size_t rows) {
    const Range computed{pages_.begin * kPageTokens, pages_.end * kPageTokens};
    const size_t width = format_.width();
    for (size_t r = 0; r < rows; ++r) {
      const Range visible = args_.visible[first + r];
      partial(r)[width] = mask_scores(weights_[r], computed, {relative(visible.begin), relative(visible.end)},
                                      args_.softcap, args_.biases ? args_.biases[first + r] : nullptr);
    }
    for (size_t r = 0; r < rows; ++r) {
      const float largest = partial(r)[width];
      partial(r)[width + 1] =
          kInteger ? exponentiate_scaled(weights_[r], value_scales_, computed, largest, weight_scales_[r])
                   : exponentiate(weights_[r], computed, largest);
    }
    for (size_t r = 0; kInteger && r < rows; ++r) {
      const Floats inverse = inverse_of(weight_scales_[r]);
      for (size_t i = computed.begin; i < computed.end; i += kPanel)
        round_to_words(load(weights_[r] + i) * inverse, words_[r] + i);
    }
  }

  template <size_t kRows>
  void mix() {
    size_t column = 0;
    for (; column + kColumns<kRows> * kPanel <= format_.width(); column += kColumns<kRows> * kPanel)
      mix_columns<kRows, kColumns<kRows>>(column);
    if (column < format_.width()) mix_columns<kRows, 1>(column);
  }

  template <size_t kRows, size_t kWidth>
  [[gnu::noinline]] void mix_columns(size_t column) {
    const size_t stride = format_.width() * kDepth;
    Sum sums[kRows][kWidth] = {};
    for (size_t page = pages_.begin; page < pages_.end; ++page) {
      // Unused slots may hold NaN as floats. As integers they are harmless, and a pair is read whole.
      const size_t first = larger(seen_.begin, page * kPageTokens) / kDepth * kDepth;
      const size_t depth = ceil_div(smaller(seen_.end, (page + 1) * kPageTokens) - first, kDepth);
      const Columns<Element> values{reinterpret_cast<const Element*>(page_at(page)) + format_.values_start() +
                                        first % kPageTokens / kDepth * stride + column * kDepth,
                                    stride, kVector};
      const Prefetch prefetch = lookahead_.take(kPageTokens / kDepth, kWidth * kVector * sizeof(Element));
      if constexpr (kInteger)
        accumulate(sums, words_[0] + first, kSpanTokens, values, depth, prefetch);
      else
        accumulate(sums, weights_[0] + first, kSpanTokens, values, depth, prefetch);
    }
    for (size_t r = 0; r < kRows; ++r) {
      for (size_t c = 0; c < kWidth; ++c) {
        if constexpr (kInteger)
          store(to_floats(sums[r][c]) * splat(weight_scales_[r]), partial(r) + column + c * kPanel);
        else
          store(sums[r][c], partial(r) + column + c * kPanel);
      }
    }
  }

  const AttendArgs& args_;
  const PageFormat format_;
  const size_t start_;
  Lookahead lookahead_;
  Range seen_;  // By any of the queries in hand.
  Range pages_;
  alignas(64) float weights_[kFloatRows][kSpanTokens];
  alignas(64) int16_t words_[kFloatRows][kSpanTokens];
  alignas(64) float value_scales_[kSpanTokens];
  alignas(64) float partials_[kFloatRows * (kMaxHeadSize + kPanel)];
  float weight_scales_[kFloatRows];
};

void attend(const AttendArgs& args, size_t span, float* totals) {
  if (args.format.bits == 16) return SpanAttention<int16_t>(args, span).run(totals);
  if (args.format.bits == 8) return SpanAttention<int8_t>(args, span).run(totals);
  SpanAttention<float>(args, span).run(totals);
}

}  // namespace
}  // namespace ortgen::kernels
