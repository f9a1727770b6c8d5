#include "generation/scheduler.h"

#include <algorithm>
#include <map>

#include "kernels/matrix.h"

namespace ortgen {
namespace {

using Demand = Scheduler::Demand;

// Bounds the work of a step, however long the queue is.
constexpr size_t kMaxPassedOver = 256;
// Reading a row's cache from memory takes about as long as this many tokens' attention to it.
constexpr double kCacheReadTokens = 4;
// A decoded token also needs its logits, and is picked and reported.
constexpr double kDecodedTokenCost = 2;
// A pass that nobody waits on may cost this many budgets. A limit remains, because new turns wait for its end.
constexpr double kUncontendedBudgets = 16;
// However deep a prompt is, it gets this share of the budget in tokens, or passes would do little but read its cache.
constexpr double kLeastChunkShare = 0.4;

// The cost of feeding a row is `fixed + tokens * per_token`.
struct RowCost {
  RowCost(const Scheduler& scheduler, const Demand& demand) {
    const size_t unit = scheduler.positions_per_unit;
    const double depth = unit > 0 ? static_cast<double>(demand.cached) / static_cast<double>(unit) : 0;
    fixed = kCacheReadTokens * depth;
    per_token = depth + (demand.decoding ? kDecodedTokenCost : 1);
  }
  double of(size_t tokens) const { return fixed + static_cast<double>(tokens) * per_token; }
  size_t tokens_within(double budget, size_t most) const {
    return static_cast<size_t>(std::clamp((budget - fixed) / per_token, 0.0, static_cast<double>(most)));
  }

  double fixed;
  double per_token;
};

// Whether there are several groups, and one of them can have a token from a pass of `budget` tokens.
bool is_contended(std::span<const Demand> demands, size_t budget) {
  const auto is_other = [&](const Demand& demand) { return demand.group != demands.front().group; };
  const auto is_near = [&](const Demand& demand) { return demand.decoding || demand.tokens <= budget; };
  return std::ranges::any_of(demands, is_other) && std::ranges::any_of(demands, is_near);
}

// The rows that have a prompt to read. The oldest lead every other pass, and in between those of the group with the
// least to read. Taking turns keeps the chunks larger than splitting each pass would.
std::vector<size_t> order_prompts(std::span<const Demand> demands, size_t pass) {
  std::vector<size_t> rows;
  std::map<int64_t, size_t> unread;
  for (size_t row = 0; row < demands.size(); ++row) {
    if (demands[row].decoding || demands[row].tokens == 0) continue;
    rows.push_back(row);
    unread[demands[row].group] += demands[row].tokens;
  }
  if (pass % 2 == 0) std::ranges::stable_sort(rows, {}, [&](size_t row) { return unread[demands[row].group]; });
  return rows;
}

}  // namespace

bool Scheduler::admit(Admission& admission, size_t length) const {
  const size_t total = admission.cache_tokens + kernels::round_up(length, block_size);
  if (total > max_cache_tokens) {
    ++admission.passed_over;
    return false;
  }
  ++admission.count;
  admission.cache_tokens = total;
  return true;
}

bool Scheduler::is_open(const Admission& admission) const {
  return admission.count < std::min(max_batch_size, max_scheduled_tokens) && admission.passed_over < kMaxPassedOver;
}

size_t Scheduler::draft_room(size_t running) const {
  return max_scheduled_tokens / std::clamp<size_t>(running, 1, max_scheduled_tokens) - 1;
}

std::vector<size_t> Scheduler::share(std::span<const Demand> demands, size_t pass) const {
  const bool contended = is_contended(demands, pass_budget);
  const std::vector<size_t> prompts = order_prompts(demands, pass);
  std::vector<size_t> shares(demands.size());
  size_t room = max_scheduled_tokens;
  double budget = static_cast<double>(pass_budget) * (contended ? 1 : kUncontendedBudgets);
  const auto grant = [&](size_t row, size_t tokens, double cost) {
    shares[row] = tokens;
    room -= std::min(room, tokens);
    budget -= cost;
  };

  const double for_prompts = prompts.empty() ? 0 : budget / 2;
  std::map<int64_t, uint64_t> first_turns;  // Of those that decode, by group.
  for (size_t row = 0; row < demands.size(); ++row) {
    const Demand& demand = demands[row];
    if (!demand.decoding) continue;
    const bool is_free = !contended || first_turns.emplace(demand.group, demand.turn).first->second == demand.turn;
    const double cost = RowCost(*this, demand).of(demand.tokens);
    if (is_free || cost + for_prompts <= budget) grant(row, demand.tokens, is_free ? 0 : cost);
  }
  const auto least_chunk =
      std::max<size_t>(static_cast<size_t>(static_cast<double>(pass_budget) * kLeastChunkShare), 1);
  for (const size_t row : prompts) {
    const RowCost cost(*this, demands[row]);
    const size_t most = std::min(demands[row].tokens, room);
    const size_t least = row == prompts.front() ? least_chunk : 0;
    const size_t tokens = std::max(cost.tokens_within(budget, most), std::min(least, most));
    grant(row, tokens, cost.of(tokens));
    if (tokens < demands[row].tokens) break;  // The next prompt may be about to take these very tokens from its cache.
  }
  return shares;
}

}  // namespace ortgen
