#include "generation/model_drafter.h"

#include <algorithm>
#include <mutex>

#include "generation/step.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

constexpr double kDraftPassCost = 0.1;  // In passes of the target: a draft model is about a tenth of its size.
constexpr size_t kLongestPause = 32;

}  // namespace

std::vector<int32_t> ModelDrafter::propose(History history, const TokenPicker& picker, DraftLimits limits,
                                           SpeculativeStats& stats) {
  const std::scoped_lock in_use(model_->fork_guard());
  mark_guess(history.tokens);
  const size_t length = choose_length(limits);
  if (length == 0 || history.tokens.size() + length > model_->positions()) return {};
  follow(history.tokens);
  guess_position_ = history.tokens.size();
  while (guess_.size() < length) {
    feed_chunk(stats);
    if (!row_.has_logits()) break;  // A long prompt is read a chunk a step, so that it stalls nobody.
    try {
      const History own = {row_.tokens(), history.prompt_length};
      const Shortlist* shortlist = row_.shortlist();
      const auto settled = shortlist ? picker.settle(*shortlist, model_->spec().vocab_size, own) : std::nullopt;
      guess_.push_back(settled ? *settled : picker.guess(row_.logits(), own, row_.is_listed()));
    } catch (const ArgumentError&) {  // A dead end, which the real text may never reach.
      break;
    }
    row_.push(guess_.back());
  }
  return guess_;
}

void ModelDrafter::mark_guess(std::span<const int32_t> tokens) {
  for (size_t i = 0; i < guess_.size() && guess_position_ + i < tokens.size(); ++i) {
    const bool right = tokens[guess_position_ + i] == guess_[i];
    observe(chance_, right);
    if (!right) break;
    pause_ = 1;
  }
  guess_.clear();
}

size_t ModelDrafter::choose_length(DraftLimits limits) {
  size_t length = 0;
  for (double all = chance_; length < limits.max_tokens && all >= limits.break_even + kDraftPassCost; all *= chance_) {
    ++length;
  }
  length = std::max(length, limits.min_tokens);
  if (length > 0 || ++paused_for_ < pause_) return length;
  paused_for_ = 0;
  pause_ = std::min(2 * pause_, kLongestPause);
  return std::min<size_t>(1, limits.max_tokens);
}

void ModelDrafter::follow(std::span<const int32_t> tokens) {
  const size_t shared = shared_length(tokens, row_.tokens());
  row_.truncate(shared);
  row_.append(tokens.subspan(shared));
  row_.mark(tokens.size());  // A wrong guess comes back to here.
}

void ModelDrafter::feed_chunk(SpeculativeStats& stats) {
  const Work work{&row_, std::min(row_.unfed().size(), default_chunk_size(*model_))};
  run_pass(*model_, context_, {&work, 1});
  ++stats.draft_forward_passes;
}

}  // namespace ortgen
