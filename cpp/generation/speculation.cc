#include "generation/speculation.h"

#include <algorithm>

#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

constexpr OptionField<SpeculativeOptions> kSpeculativeFields[] = {
    {"cooldown", &SpeculativeOptions::cooldown},
    {"max_draft_tokens", &SpeculativeOptions::max_draft_tokens, 1, kMaxDraftTokens},
    {"min_adaptive_k", &SpeculativeOptions::min_adaptive_k, 0, kMaxDraftTokens},
    {"ngram_chained_lookup", &SpeculativeOptions::ngram_chained_lookup},
    {"ngram_size", &SpeculativeOptions::ngram_size, 0, 16},
};

// What one more token in a pass costs, in passes of one token. It is below 0.2 on the tuned path; the rest is a margin
// for chances that were estimated too high.
constexpr double kExtraTokenCost = 0.3;

}  // namespace

void SpeculativeOptions::set(std::string_view name, OptionValue value) {
  set_option<SpeculativeOptions>(kSpeculativeFields, *this, name, value);
}

NamedOptions SpeculativeOptions::list() const { return list_options<SpeculativeOptions>(kSpeculativeFields, *this); }

void SpeculativeOptions::check(const Model& target) const {
  if (draft_model && draft_model->spec().conditioning) {
    throw ArgumentError("a draft model must take nothing but tokens, and this one needs ",
                        draft_model->spec().conditioning->kind);
  }
  if (draft_model && draft_model->spec().vocab_size != target.spec().vocab_size) {
    throw ArgumentError("the draft model has a vocabulary of ", draft_model->spec().vocab_size,
                        " tokens, and the model one of ", target.spec().vocab_size, "; they must be the same");
  }
}

DraftLimits DraftLimits::of(const SpeculativeOptions& options, size_t room, size_t batch_size) {
  const size_t most = std::min(options.max_draft_tokens, room);
  // A batch makes each of its real tokens cheaper, and a drafted token has to beat that price.
  const auto rows = static_cast<double>(batch_size);
  const double real_token_cost = (1 + kExtraTokenCost * (rows - 1)) / rows;
  return {options.cooldown ? std::min(options.min_adaptive_k, most) : most, most, kExtraTokenCost / real_token_cost};
}

}  // namespace ortgen
