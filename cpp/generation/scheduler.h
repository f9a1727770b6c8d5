// Decides which turns run in a step, and how many tokens each is fed. It sees only counts, in order of arrival.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ortgen {

struct Scheduler {
  struct Admission {
    size_t count = 0;         // The first `count` turns run. The rest wait, and give up their caches.
    size_t cache_tokens = 0;  // What those that run may come to hold.
  };

  struct Demand {
    size_t tokens;  // Yet to be fed; may be 0.
    bool decoding;  // They are a last token and its draft, which go together.
  };

  // `lengths` is what each turn's cache will hold when it has its next logits. Counting a whole prompt from the start
  // means that prefills never pre-empt each other, and the oldest turn always runs if it fits alone.
  Admission admit(std::span<const size_t> lengths) const;

  // The longest draft that each of `running` turns may have, which leaves something for a prompt.
  size_t draft_room(size_t running) const;

  // How many tokens each admitted turn is fed: decoding first, then the prompts.
  std::vector<size_t> share(std::span<const Demand> demands) const;

  size_t max_batch_size;
  size_t max_scheduled_tokens;
  size_t max_cache_tokens;
  size_t block_size;  // A cache grows by this many tokens at a time.
};

inline size_t round_up(size_t count, size_t multiple) { return (count + multiple - 1) / multiple * multiple; }

}  // namespace ortgen
