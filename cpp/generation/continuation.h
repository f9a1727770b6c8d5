// One row being continued a token at a time, in a Generator or an Engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "generation/generator_params.h"
#include "generation/lookup_drafter.h"
#include "generation/model_drafter.h"
#include "generation/row.h"
#include "search/token_picker.h"

namespace ortgen {

class Continuation {
 public:
  // `params` and `stats` must outlive it. `index` is the row's place in its batch.
  Continuation(const GeneratorParams& params, size_t index, SpeculativeStats& stats);

  Row& row() { return row_; }
  const Row& row() const { return row_; }
  History history() const { return {row_.tokens(), prompt_length_}; }

  // Everything in the row so far becomes the prompt.
  void end_prompt();
  // Without a seed, the draws from here on are new.
  void rewind(size_t length);

  // Gives a decoding row a draft of at most `room` tokens, if one is worth checking in a pass of `batch_size` rows.
  void draft(size_t room, size_t batch_size);
  void set_draft(std::span<const int32_t> draft);
  // Chooses the next token and uses up the logits. Follow it with push() or row().drop_logits().
  int32_t pick();
  void push(int32_t token);
  // Whether some of a draft has yet to be accepted or replaced.
  bool in_round() const { return round_.proposed > 0; }

 private:
  struct Round {
    size_t proposed = 0, accepted = 0;
  };

  void complete_round();
  void restart_search();
  std::vector<int32_t> propose(size_t room, size_t batch_size);

  const GeneratorParams* params_;
  size_t index_;
  SpeculativeStats* stats_;
  Row row_;
  size_t prompt_length_ = 0;
  Round round_;
  TokenPicker picker_;
  LookupDrafter lookup_;
  std::unique_ptr<ModelDrafter> model_drafter_;
};

}  // namespace ortgen
