// Drafts by running a smaller model with the same vocabulary.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "generation/row.h"
#include "generation/speculation.h"
#include "model/run_context.h"
#include "search/token_picker.h"

namespace ortgen {

// Drafts shorten as they miss. Once even one token does not pay, it tries again at ever longer intervals.
class ModelDrafter {
 public:
  explicit ModelDrafter(std::shared_ptr<const Model> model) : model_(std::move(model)), context_(*model_) {}

  // `picker` is the row's own, so that both models make the same random draws.
  std::vector<int32_t> propose(History history, const TokenPicker& picker, DraftLimits limits, SpeculativeStats& stats);
  // Call when tokens were added or removed other than by generating.
  void forget_guess() { guess_.clear(); }

 private:
  void mark_guess(std::span<const int32_t> tokens);
  size_t choose_length(DraftLimits limits);
  void follow(std::span<const int32_t> tokens);
  void feed_chunk(SpeculativeStats& stats);

  std::shared_ptr<const Model> model_;
  RunContext context_;
  Row row_;
  std::vector<int32_t> guess_;
  size_t guess_position_ = 0;
  double chance_ = 0.7;  // That a drafted token is right, if those before it were.
  size_t pause_ = 1;     // The steps from one try to the next while drafting does not pay.
  size_t paused_for_ = 0;
};

}  // namespace ortgen
