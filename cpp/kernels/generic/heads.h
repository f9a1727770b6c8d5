// One head of one token on its way to attention: rotating it, and rounding it to a page's format.
//
// In an integer format no sum overflows 32 bits. Queries and 16-bit keys are scaled to a length of at most 2^15, and a
// dot product is at most the product of two lengths. Values stay below 2^12, and a span's weights add up to under 2^19.
#pragma once

#include "kernels/generic/math.h"

namespace ortgen::kernels {
namespace {

constexpr float kWordMax = 32767, kValueMax = 4095, kWeightSumMax = 0x1p19f - kSpanTokens;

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

float length_of(const float* head, size_t size) {
  Floats squares = splat(0);
  for (size_t i = 0; i < size; i += kPanel) {
    const Floats some = load_up_to(head + i, size - i);
    squares = fma(some, some, squares);
  }
  return __builtin_sqrtf(sum_lanes(squares));
}

float largest_of(const float* head, size_t size) {
  Floats largest = splat(0);
  for (size_t i = 0; i < size; i += kPanel) largest = max(abs(load_up_to(head + i, size - i)), largest);
  return max_lanes(largest);
}

ORTGEN_INLINE Floats inverse_of(float scale) { return splat(scale > 1e-30f ? 1 / scale : 0); }

// Writes head / scale, padded with zeros to whole vectors, and returns the scale.
float round_head(const float* head, size_t size, float scale, int16_t* words) {
  const Floats inverse = inverse_of(scale);
  for (size_t i = 0; i < size; i += kPanel) round_to_words(load_up_to(head + i, size - i) * inverse, words + i);
  return scale;
}

// An integer query is its 16-bit words, with their scale in the last float.
void prepare_query(PageFormat format, float* query) {
  if (!format.integer()) return;
  int16_t words[kMaxHeadSize];
  query[format.width() - 1] = round_head(query, format.head_size, length_of(query, format.head_size) / kWordMax, words);
  __builtin_memcpy(query, words, format.width() * sizeof(int16_t));
}

template <class Element>
void store_integers(PageFormat format, const float* key, const float* value, std::byte* page, size_t slot) {
  constexpr bool kWords = sizeof(Element) == 2;
  const size_t size = format.head_size, width = format.width();
  auto* scales = reinterpret_cast<float*>(page + format.scales_start());
  int16_t words[kMaxHeadSize];

  scales[slot] = round_head(key, size, kWords ? length_of(key, size) / kWordMax : largest_of(key, size) / 127, words);
  Element* keys = reinterpret_cast<Element*>(page) + format.key_index(slot, 0);
  for (size_t i = 0; i < width; i += 2, keys += 2 * kPageTokens)
    keys[0] = static_cast<Element>(words[i]), keys[1] = static_cast<Element>(words[i + 1]);

  scales[kPageTokens + slot] = round_head(value, size, largest_of(value, size) / (kWords ? kValueMax : 127), words);
  Element* values = reinterpret_cast<Element*>(page) + format.value_index(slot, 0);
  for (size_t i = 0; i < width; ++i) values[2 * i] = static_cast<Element>(words[i]);
}

void store_token(PageFormat format, const float* key, const float* value, std::byte* page, size_t slot) {
  if (format.bits == 16) return store_integers<int16_t>(format, key, value, page, slot);
  if (format.bits == 8) return store_integers<int8_t>(format, key, value, page, slot);
  auto* floats = reinterpret_cast<float*>(page);
  const size_t size = format.head_size;
  for (size_t i = 0; i < size; ++i) floats[i * kPageTokens + slot] = key[i];
  for (size_t i = 0; i < size; i += kPanel)
    store(load_up_to(value + i, size - i), floats + format.value_index(slot, i));
}

}  // namespace
}  // namespace ortgen::kernels
