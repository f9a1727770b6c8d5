#include "generation/scheduler.h"

#include <algorithm>

namespace ortgen {

Scheduler::Admission Scheduler::admit(std::span<const size_t> lengths) const {
  Admission admission;
  for (const size_t length : lengths.first(std::min({lengths.size(), max_batch_size, max_scheduled_tokens}))) {
    const size_t total = admission.cache_tokens + round_up(length, block_size);
    if (total > max_cache_tokens) break;  // Letting a smaller turn overtake could keep this one waiting for ever.
    admission = {admission.count + 1, total};
  }
  return admission;
}

size_t Scheduler::draft_room(size_t running) const {
  return max_scheduled_tokens / std::clamp<size_t>(running, 1, max_scheduled_tokens) - 1;
}

std::vector<size_t> Scheduler::share(std::span<const Demand> demands) const {
  std::vector<size_t> shares(demands.size());
  size_t left = max_scheduled_tokens;
  const auto grant = [&](size_t turn, size_t tokens) {
    shares[turn] = tokens;
    left -= std::min(left, tokens);
  };
  for (size_t turn = 0; turn < demands.size(); ++turn) {
    if (demands[turn].decoding) grant(turn, demands[turn].tokens);
  }
  // Prompts that fit whole go ahead of a long one, but leave it half.
  const size_t reserved = (left + 1) / 2;
  for (size_t turn = 0; turn < demands.size(); ++turn) {
    if (shares[turn] == 0 && demands[turn].tokens + reserved <= left) grant(turn, demands[turn].tokens);
  }
  for (size_t turn = 0; turn < demands.size(); ++turn) {
    if (shares[turn] == 0) grant(turn, std::min(demands[turn].tokens, left));
  }
  return shares;
}

}  // namespace ortgen
