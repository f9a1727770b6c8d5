// The settings of one Generator, or of one turn in an Engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "generation/speculation.h"
#include "search/token_picker.h"

namespace ortgen {

// Token ids as a caller gave them. Rows of one length may end in padding; rows of different lengths hold none.
struct Prompts {
  std::vector<std::vector<int32_t>> rows;
  bool is_batch = false;  // False for a flat array, which the batch_size option may divide into rows.
};

struct GeneratorParams {
  explicit GeneratorParams(std::shared_ptr<const Model> for_model);

  // Throws ArgumentError if the settings contradict each other or the model.
  void check() const;
  size_t length_limit(size_t prompt_length) const { return rules.options.length_limit(prompt_length); }
  bool drafts() const { return speculative.enabled() || (rules.grammar && fast_forward); }

  std::shared_ptr<const Model> model;
  SearchRules rules;
  SpeculativeOptions speculative;
  bool fast_forward = false;         // Tokens that the grammar dictates are drafted.
  std::optional<Prompts> input_ids;  // A prompt given here selects the early API's behaviour.
  size_t capture_batch_size = 0;
  // max_length is a checkpoint's default, which max_new_tokens replaces, as in transformers.
  bool max_length_yields = false;
};

}  // namespace ortgen
