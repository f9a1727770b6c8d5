// The Generator's prompt and state. Its steps are in generator_steps.cc.
#include "generation/generator.h"

#include <algorithm>
#include <utility>

#include "model/conditioning.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

void check_conditioning_count(const Model& model, size_t conditionings, size_t prompts) {
  if (conditionings == prompts) return;
  throw ArgumentError("each ", model.spec().conditioning->kind, " input needs one prompt; got ", conditionings, " and ",
                      prompts);
}

}  // namespace

Generator::Generator(GeneratorParams params, InterruptCheck check_interrupt)
    : params_(std::move(params)), check_interrupt_(std::move(check_interrupt)), context_(*params_.model) {
  params_.check();
  context_.use_graph_capture(params_.capture_batch_size);
  clear();
  if (!params_.input_ids) return;
  const PromptBatch batch = checked_prompt(*params_.input_ids);
  extend_rows(batch);
  adopt_prompt(batch);
  std::ranges::fill(next_tokens_, 0);
}

void Generator::set_conditionings(std::vector<SharedConditioning> conditionings) {
  if (!model().spec().conditioning) throw ArgumentError("this model takes nothing but tokens");
  if (pass_end_ > 0) {
    throw ArgumentError("a generator takes its ", model().spec().conditioning->kind,
                        " once; call rewind_to(0) to start again");
  }
  if (!entries_.empty()) check_conditioning_count(model(), conditionings.size(), entries_.size());
  conditionings_ = std::move(conditionings);
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].continuation.row().set_conditioning(conditionings_[i]);
}

void Generator::append_tokens(Prompts prompts, std::span<const Span> spans) {
  context_.check_running();
  const PromptBatch batch = checked_prompt(std::move(prompts));
  const size_t old_length = length_;
  try {
    if (!spans.empty()) keep_spans(with_later_spans(spans, batch), SIZE_MAX);
    extend_rows(batch);
    std::vector<Work> works;
    for (Entry& entry : entries_) works.push_back({&entry.continuation.row()});
    feed(works);
    adopt_prompt(batch);
  } catch (...) {
    old_length == 0 ? clear() : entries_[0].continuation.row().truncate(old_length);
    keep_spans(spans_, old_length);
    throw;
  }
  pass_begin_ = old_length;
  pass_end_ = length_;
}

void Generator::rewind_to(size_t length) {
  context_.check_running();
  if (length > length_) throw ArgumentError("cannot rewind to ", length, " tokens: there are only ", length_);
  if (length == 0) return clear();
  if (entries_.size() > 1 || !beams_.empty()) {
    throw ArgumentError("a batch or a beam search can only be rewound to 0; got ", length);
  }
  if (std::ranges::any_of(spans_, [&](const Span& span) { return span.start < length && length < span.end(); }))
    throw ArgumentError("cannot rewind to ", length, " tokens, which is in the middle of an image");
  keep_spans(spans_, length);
  Entry& entry = entries_[0];
  entry.continuation.rewind(length);
  entry.padded.resize(length);
  entry.finished = awaits_token_ = false;
  length_ = length;
  prompt_width_ = entry.prompt_length = std::min(prompt_width_, length);
  pass_end_ = std::min(pass_end_, length);
  pass_begin_ = std::min(pass_begin_, pass_end_ - std::min<size_t>(pass_end_, 1));
  refresh_next_tokens();
}

// The last token is fed again if the rewind is followed by a pick, which needs its logits.
void Generator::snapshot_state() {
  context_.check_running();
  if (entries_.size() != 1 || !beams_.empty()) return;
  entries_[0].continuation.row().mark(length_ - 1);
  has_snapshot_ = true;
}

bool Generator::is_done() const {
  context_.check_running();
  // A prompt that fills max_length is not done: the loop goes on to generate_next_token, which says what is wrong.
  return length_ > 0 && (all_finished() || (length_ >= limit() && length_ > prompt_width_));
}

size_t Generator::sequence_count() const {
  return (entries_.empty() ? options().batch_size : entries_.size()) * options().num_return_sequences;
}

RoamingArray<int32_t> Generator::sequence(size_t index) const {
  if (index >= sequence_count()) {
    throw ArgumentError("sequence index ", index, " is out of range: there are ", sequence_count(), " sequences");
  }
  if (entries_.empty()) return {};
  if (beams_.empty()) return RoamingArray<int32_t>(entries_[index / options().num_return_sequences].padded);
  if (beam_results_.empty()) beam_results_ = beam_sequences();
  return RoamingArray<int32_t>(beam_results_[index]);
}

void Generator::set_input(const std::string& name, HostTensor tensor) {
  context_.set_input(name, std::move(tensor));
  // Speculation may have fed tokens, under the old input, that the caller has not yet seen fed.
  for (Entry& entry : entries_) {
    Row& row = entry.continuation.row();
    pass_end_ < length_ ? row.drop_logits() : row.drop_draft();
  }
}

HostTensor Generator::input(const std::string& name) {
  if (const auto given = context_.inputs().find(name); given != context_.inputs().end()) return given->second;
  return last_pass("get_input").input(name);
}

HostTensor Generator::output(const std::string& name) { return last_pass("get_output").output(name); }

void Generator::activate_adapter(const Adapters& adapters, const std::string& name) {
  if (!context_.activate_adapter(adapters, name)) return;
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    for (Row* row : rows_of(entry)) row->set_conditioning(conditioning_of(entry));
  }
}

SpeculativeStats Generator::speculative_stats() const {
  SpeculativeStats stats = stats_;
  for (const Entry& entry : entries_) stats.active_rounds += !entry.finished && entry.continuation.in_round();
  return stats;
}

SharedConditioning Generator::conditioning_of(size_t entry) const {
  if (!spans_.empty())
    return std::make_shared<Conditioning>(params_.model, Spans(spans_), context_.adapter_conditioning().get());
  return conditionings_.empty() ? context_.adapter_conditioning() : conditionings_[entry];
}

bool Generator::all_finished() const { return std::ranges::all_of(entries_, &Entry::finished); }

void Generator::check_prompted(const char* call) const {
  context_.check_running();
  if (length_ == 0) throw ArgumentError(call, " needs a prompt: call append_tokens first, or set params.input_ids");
}

PromptBatch Generator::checked_prompt(Prompts prompts) const {
  if (entries_.size() > 1 || !beams_.empty()) {
    throw ArgumentError("a batch or a beam search takes its prompt once; call rewind_to(0) to start again");
  }
  PromptBatch batch = unpad(std::move(prompts), length_ > 0 ? 1 : options().batch_size, model());
  if (length_ > 0 && batch.rows.size() > 1) {
    throw ArgumentError("cannot append ", batch.rows.size(), " rows to a generator that has 1");
  }
  if (length_ + batch.width > options().max_length) {
    throw ArgumentError("input_ids size (", batch.width, ") + current sequence length (", length_,
                        ") exceeds max length (", options().max_length,
                        "), which leaves no room to generate: shorten the prompt, or raise max_length (",
                        options().max_length, ")");
  }
  // Today's API takes a prompt that fills max_length, for its logits.
  if (keeps_eos() && length_ + batch.width == options().max_length) {
    throw ArgumentError("the prompt has ", length_ + batch.width,
                        " tokens, which leaves no room to generate: it must be shorter than max_length (",
                        options().max_length, ")");
  }
  return batch;
}

void Generator::extend_rows(const PromptBatch& batch) {
  if (!conditionings_.empty()) check_conditioning_count(model(), conditionings_.size(), batch.rows.size());
  for (size_t i = entries_.size(); i < batch.rows.size(); ++i) {
    entries_.push_back({Continuation(params_, i, stats_)});
    entries_[i].continuation.row().set_conditioning(conditioning_of(i));
  }
  for (size_t i = 0; i < entries_.size(); ++i) {
    Row& row = entries_[i].continuation.row();
    row.append(batch.rows[i]);
    if (entries_.size() == 1 && !has_snapshot_) row.mark_prompt_end();
  }
}

std::vector<Span> Generator::with_later_spans(std::span<const Span> spans, const PromptBatch& batch) const {
  if (batch.rows.size() != 1) throw ArgumentError("images go with one prompt, not a batch of ", batch.rows.size());
  std::vector<Span> all = spans_;
  for (const Span& span : spans) {
    if (span.end() > batch.rows[0].size()) throw ArgumentError("an image reaches past the end of its prompt");
    all.push_back({length_ + span.start, span.embeddings});
  }
  return all;
}

void Generator::keep_spans(std::vector<Span> spans, size_t length) {
  std::erase_if(spans, [&](const Span& span) { return span.start >= length; });
  if (spans.size() == spans_.size()) return;
  spans_ = std::move(spans);
  for (Entry& entry : entries_) entry.continuation.row().change_spans(conditioning_of(0));
}

void Generator::adopt_prompt(const PromptBatch& batch) {
  const TokenGrid padded = pad(batch.rows, model().spec().pad_token_id, batch.width);
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    entry.padded.insert(entry.padded.end(), padded[i].begin(), padded[i].end());  // First, since it may fail.
    entry.continuation.end_prompt();
    entry.prompt_length = entry.continuation.row().length();
    entry.finished = false;
  }
  prompt_width_ = length_ += batch.width;
  awaits_token_ = false;
  refresh_next_tokens();
}

void Generator::clear() {
  beams_.clear();
  beam_results_.clear();
  entries_.clear();
  spans_.clear();
  next_tokens_.assign(options().batch_size * options().num_beams, 0);
  length_ = prompt_width_ = pass_begin_ = pass_end_ = 0;
  awaits_token_ = has_snapshot_ = false;
}

void Generator::refresh_next_tokens() {
  next_tokens_.clear();
  for (const Entry& entry : entries_) next_tokens_.insert(next_tokens_.end(), options().num_beams, entry.padded.back());
}

PassTensors Generator::last_pass(const char* call) {
  check_prompted(call);
  if (pass_end_ == 0) ensure_logits();
  PassWindow window{.prompt_width = prompt_width_, .begin = pass_begin_, .end = pass_end_};
  for (size_t i = 0; i < next_tokens_.size(); ++i) {
    window.lines.push_back({&slot(i), entries_[i / options().num_beams].prompt_length});
  }
  return {model(), context_, std::move(window), check_interrupt_};
}

TokenGrid Generator::beam_sequences() const {
  TokenGrid sequences;
  for (size_t entry = 0; entry < beams_.size(); ++entry) {
    const std::vector<Hypothesis> ranked = beams_[entry].search().ranked();
    for (size_t rank = 0; rank < options().num_return_sequences; ++rank) {
      const std::vector<int32_t>& generated = ranked[std::min(rank, ranked.size() - 1)].tokens;
      const bool drops_eos = !keeps_eos() && !generated.empty() && params_.rules.is_eos(generated.back());
      auto& tokens = sequences.emplace_back(entries_[entry].padded);
      tokens.insert(tokens.end(), generated.begin(), generated.end() - drops_eos);
    }
  }
  return keeps_eos() ? pad(std::move(sequences), model().spec().pad_token_id) : sequences;
}

}  // namespace ortgen
