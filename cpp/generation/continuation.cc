#include "generation/continuation.h"

#include <algorithm>
#include <utility>

#include "model/model.h"

namespace ortgen {

Continuation::Continuation(const GeneratorParams& params, size_t index, SpeculativeStats& stats)
    : params_(&params), index_(index), stats_(&stats), picker_(params.rules, index) {
  if (params.speculative.draft_model) model_drafter_ = std::make_unique<ModelDrafter>(params.speculative.draft_model);
}

void Continuation::end_prompt() {
  prompt_length_ = row_.length();
  restart_search();
}

void Continuation::rewind(size_t length) {
  row_.truncate(length);
  prompt_length_ = std::min(prompt_length_, length);
  restart_search();
}

void Continuation::draft(size_t room, size_t batch_size) {
  if (!params_->drafts() || !row_.is_decoding() || row_.draft_length() > 0) return;
  const Stopwatch stopwatch(stats_->draft_ms);
  set_draft(room > 0 ? propose(room, batch_size) : std::vector<int32_t>{});
}

void Continuation::set_draft(std::span<const int32_t> draft) {
  // A guess must not fail a reply that the graph has room for.
  const size_t room = std::max(params_->model->positions(), row_.length()) - row_.length();
  draft = draft.first(std::min(draft.size(), room));
  row_.set_draft(draft);
  ++(draft.empty() ? stats_->standard_fallback_steps : stats_->rounds);
  stats_->draft_tokens_proposed += draft.size();
  round_ = {.proposed = draft.size()};
  if (in_round()) stats_->last_draft_length = draft.size();
}

int32_t Continuation::pick() {
  if (const Shortlist* shortlist = row_.shortlist()) {
    if (const auto token = picker_.settle(*shortlist, params_->model->spec().vocab_size, history())) return *token;
  }
  return picker_.pick(row_.logits(), history(), row_.is_listed());
}

void Continuation::push(int32_t token) {
  if (row_.push(token)) {
    ++round_.accepted;
    ++stats_->draft_tokens_accepted;
  } else if (in_round()) {
    complete_round();
  }
}

void Continuation::complete_round() {
  const auto [proposed, accepted] = std::exchange(round_, {});
  SpeculativeStats& stats = *stats_;
  ++(accepted == proposed ? stats.full_accept_rounds
     : accepted > 0       ? stats.partial_accept_rounds
                          : stats.zero_accept_rounds);
  ++stats.acceptance_lengths[std::min(accepted, stats.acceptance_lengths.size() - 1)];
}

void Continuation::restart_search() {
  round_ = {};
  picker_ = TokenPicker(params_->rules, index_);
  if (const SearchOptions& options = params_->rules.options; options.samples())
    row_.set_temperature(options.temperature);
  lookup_.forget_guess();
  if (model_drafter_) model_drafter_->forget_guess();
}

// The sources are asked from the surest and cheapest down.
std::vector<int32_t> Continuation::propose(size_t room, size_t batch_size) {
  const SpeculativeOptions& options = params_->speculative;
  const DraftLimits limits = DraftLimits::of(options, room, batch_size);
  std::vector<int32_t> draft;
  if (params_->fast_forward) draft = picker_.forced_tokens(history());
  // A tokenizer may know more tokens than the model.
  const auto is_unknown = [&](size_t token) { return token >= params_->model->spec().vocab_size; };
  draft.erase(std::ranges::find_if(draft, is_unknown), draft.end());
  draft.resize(std::min({draft.size(), room, kMaxDraftTokens}));
  if (draft.empty() && options.ngram_size > 0) draft = lookup_.propose(row_.tokens(), options, limits, *stats_);
  if (draft.empty() && model_drafter_) draft = model_drafter_->propose(history(), picker_, limits, *stats_);
  return draft;
}

}  // namespace ortgen
