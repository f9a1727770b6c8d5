// The Generator's steps: getting logits, and turning them into tokens.
#include <algorithm>
#include <cmath>
#include <utility>

#include "generation/generator.h"
#include "generation/row_tasks.h"
#include "model/model.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

void log_settings(const SearchOptions& options, size_t length) {
  if (!log_enabled(LogOption::kGenerateNextToken)) return;
  log(LogOption::kGenerateNextToken,
      concat("length=", length, " do_sample=", options.do_sample, " top_k=", options.top_k, " top_p=", options.top_p,
             " min_p=", options.min_p, " temperature=", options.temperature, " num_beams=", options.num_beams));
}

void log_appended(std::span<const int32_t> tokens) {
  if (!log_enabled(LogOption::kAppendNextTokens)) return;
  std::string text;
  for (const int32_t token : tokens) text += concat(text.empty() ? "" : " ", token);
  log(LogOption::kAppendNextTokens, text);
}

void log_eos(size_t entry) {
  if (log_enabled(LogOption::kHitEos)) log(LogOption::kHitEos, concat("row ", entry, " reached EOS"));
}

}  // namespace

void Generator::compute_logits() {
  check_prompted("compute_logits");
  if (awaits_token_) throw ArgumentError("compute_logits was called twice in a row; call generate_next_token between");
  ensure_logits();
  awaits_token_ = true;
}

void Generator::generate_next_token() {
  check_prompted("generate_next_token");
  if (length_ >= limit()) {
    throw ArgumentError("generate_next_token was called at ", length_, " tokens, the limit that ",
                        limit() == options().max_length ? "max_length" : "max_new_tokens", " sets; ",
                        length_ == prompt_width_ ? "the prompt leaves no room to generate" : "check is_done first");
  }
  awaits_token_ = false;
  if (all_finished()) {
    std::ranges::fill(next_tokens_, model().spec().pad_token_id);
    return;
  }
  ensure_logits();
  log_settings(options(), length_);
  options().num_beams > 1 ? advance_beams() : advance_rows();
  log_appended(next_tokens_);
  if (length_ >= limit()) log(LogOption::kHitMaxLength, concat("reached the limit of ", length_, " tokens"));
}

RoamingArray<float> Generator::logits() {
  check_prompted("get_logits");
  ensure_logits();
  const size_t vocab_size = model().spec().vocab_size;
  const bool finished = all_finished();
  RoamingArray<float> all(next_tokens_.size() * vocab_size);
  for (size_t i = 0; i < next_tokens_.size(); ++i) {
    const auto row = all.host().subspan(i * vocab_size, vocab_size);
    if (is_idle(i / options().num_beams, finished)) {
      std::ranges::fill(row, 0.f);
    } else {
      std::ranges::copy(slot(i).logits(), row.begin());
    }
  }
  return all;
}

void Generator::set_logits(std::span<const float> logits) {
  check_prompted("set_logits");
  const size_t vocab_size = model().spec().vocab_size;
  if (logits.size() != next_tokens_.size() * vocab_size) {
    throw ArgumentError("set_logits needs ", next_tokens_.size() * vocab_size, " values (", next_tokens_.size(), " x ",
                        vocab_size, "); got ", logits.size());
  }
  if (const auto nan = std::ranges::find_if(logits, [](float x) { return std::isnan(x); }); nan != logits.end()) {
    throw ArgumentError("set_logits got NaN at index ", nan - logits.begin());
  }
  ensure_logits();
  const bool finished = all_finished();
  // Backwards: where several slots stand for one beam, the first one counts.
  for (size_t i = next_tokens_.size(); i-- > 0;) {
    if (is_idle(i / options().num_beams, finished)) continue;
    std::ranges::copy(logits.subspan(i * vocab_size, vocab_size), slot(i).logits().begin());
  }
}

std::vector<Row*> Generator::rows_of(size_t entry) {
  if (beams_.empty()) return {&entries_[entry].continuation.row()};
  std::vector<Row*> rows;
  for (Row& row : beams_[entry].rows()) rows.push_back(&row);
  return rows;
}

// The row that callers see at `index` of [batch * beams]. Before the first step, a prompt stands for all its beams.
Row& Generator::slot(size_t index) {
  const std::vector<Row*> rows = rows_of(index / options().num_beams);
  return *rows[std::min(index % options().num_beams, rows.size() - 1)];
}

void Generator::ensure_logits() {
  const bool finished = all_finished(), done = finished || length_ >= limit();
  std::vector<Work> works;
  for (size_t entry = 0; entry < entries_.size(); ++entry) {
    if (is_idle(entry, finished)) continue;
    if (!done) entries_[entry].continuation.draft(limit() - length_ - 1, entries_.size());
    for (Row* row : rows_of(entry)) works.push_back({row});
  }
  params_.drafts() ? count_pass(stats_, works, [&] { feed(works); }) : feed(works);
  if (pass_end_ < length_) pass_begin_ = std::exchange(pass_end_, length_);
}

void Generator::feed(std::span<const Work> works) {
  feed_until_logits(model(), context_, works,
                    options().chunk_size > 0 ? options().chunk_size : default_chunk_size(model()), check_interrupt_);
}

void Generator::advance_rows() {
  std::vector<int32_t> tokens(entries_.size(), model().spec().pad_token_id);
  std::vector<size_t> live, ended;
  // Everything that can fail comes first, allocation included, so that the rows advance together or not at all.
  try {
    for (size_t i = 0; i < entries_.size(); ++i) {
      reserve_one_more(entries_[i].padded);
      if (entries_[i].finished) continue;
      entries_[i].continuation.row().reserve_push();
      live.push_back(i);
    }
    const auto pick = [&](size_t i) { tokens[i] = entries_[i].continuation.pick(); };
    // A grammar calls into Python, which only this thread may do.
    if (params_.rules.grammar) {
      std::ranges::for_each(live, pick);
    } else {
      run_row_tasks(model(), live.size(), [&](size_t task) { pick(live[task]); });
    }
    for (const size_t i : live)
      if (params_.rules.is_eos(tokens[i])) ended.push_back(i);
  } catch (...) {
    for (Entry& entry : entries_) entry.continuation.row().drop_logits();
    throw;
  }
  next_tokens_ = std::move(tokens);
  // Today's API leaves out the step that finishes the last row, so that a conversation can go on from there.
  const bool appends = keeps_eos() || ended.size() < live.size();
  length_ += appends;
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    if (appends) entry.padded.push_back(next_tokens_[i]);
    if (entry.finished) continue;
    appends ? entry.continuation.push(next_tokens_[i]) : entry.continuation.row().drop_logits();
  }
  for (const size_t i : ended) entries_[i].finished = true;
  std::ranges::for_each(ended, log_eos);  // Last, since a log callback may throw.
}

void Generator::start_beams() {
  std::vector<BeamGroup> groups;
  for (Entry& entry : entries_) groups.emplace_back(params_.rules, entry.continuation.row().length());
  for (size_t i = 0; i < entries_.size(); ++i) std::swap(groups[i].rows()[0], entries_[i].continuation.row());
  beams_ = std::move(groups);
}

void Generator::advance_beams() {
  if (beams_.empty()) start_beams();
  beam_results_.clear();
  std::vector<std::pair<size_t, BeamGroup::Plan>> plans;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!entries_[i].finished) plans.emplace_back(i, beams_[i].plan(length_ + 1 == limit()));
  }
  std::ranges::fill(next_tokens_, model().spec().pad_token_id);
  for (auto& [i, plan] : plans) {
    std::ranges::transform(plan.children, &next_tokens_[i * options().num_beams],
                           [](const Row& row) { return row.tokens().back(); });
    beams_[i].take(std::move(plan));
    entries_[i].finished = beams_[i].search().done();
  }
  ++length_;
  for (const auto& [i, plan] : plans) {
    if (entries_[i].finished && length_ < limit()) log_eos(i);
  }
}

}  // namespace ortgen
