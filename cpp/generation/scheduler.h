// Decides which turns run in a step, and how many tokens each is fed. It sees only counts, in the TurnQueue's order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ortgen {

struct Scheduler {
  struct Admission {
    size_t count = 0;         // Of the turns that run. The others wait, and give up their caches.
    size_t cache_tokens = 0;  // What those that run may come to hold.
    size_t passed_over = 0;   // Turns that found no room.
  };

  // What one row asks of a pass.
  struct Demand {
    size_t tokens;  // Yet to be fed; may be 0.
    bool decoding;  // They are a last token and its draft, which go together.
    size_t cached;  // The positions before them.
    int64_t group;  // See TurnQueue.
    uint64_t turn;  // The same for the beams of one search.
  };

  // Offers a place to the next turn, and returns whether it runs. `length` is what its cache will hold when it has its
  // next logits. Counting a whole prompt from the start means that a prefill never pre-empts an older one.
  //
  // A small turn may pass one that finds no room. That starves nobody: places are given out afresh at each step, so the
  // large turn takes the room back as soon as those ahead of it have ended.
  bool admit(Admission& admission, size_t length) const;
  // Whether it is worth offering a place to another turn.
  bool is_open(const Admission& admission) const;

  // The longest draft that each of `running` turns may have, which leaves something for a prompt.
  size_t draft_room(size_t running) const;

  // How many tokens each row is fed in the pass numbered `pass`.
  //
  // Each group's first decoding turn is always fed. While one group waits for a token beside another, all other work
  // shares `pass_budget`, so that the token is not long in coming.
  std::vector<size_t> share(std::span<const Demand> demands, size_t pass) const;

  size_t max_batch_size;
  size_t max_scheduled_tokens;
  size_t max_cache_tokens;
  size_t block_size;   // A cache grows by this many tokens at a time.
  size_t pass_budget;  // A cost. The unit is one token at the start of a prompt.
  // Attending to this many positions costs a token one more unit. 0 if depth is to count for nothing.
  size_t positions_per_unit;
};

}  // namespace ortgen
