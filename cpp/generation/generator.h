// Generates from one prompt or one batch, a token at a time, for both generations of onnxruntime-genai's API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "generation/beam_group.h"
#include "generation/continuation.h"
#include "generation/generator_params.h"
#include "generation/padding.h"
#include "generation/pass_tensors.h"
#include "generation/step.h"
#include "model/run_context.h"
#include "ops/spans.h"

namespace ortgen {

// Used by one thread at a time. A call that throws leaves the tokens as they were. Lengths count columns of the padded
// batch. docs/api.md describes each call.
class Generator {
 public:
  Generator(GeneratorParams params, InterruptCheck check_interrupt);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // One for each prompt. Give them before the first pass.
  void set_conditionings(std::vector<SharedConditioning> conditionings);
  // `spans` count from the first of these tokens, which must then be one row.
  void append_tokens(Prompts prompts, std::span<const Span> spans = {});
  void compute_logits();
  void generate_next_token();
  void rewind_to(size_t length);
  void snapshot_state();

  bool is_done() const;
  size_t token_count() const { return length_; }
  RoamingArray<int32_t> next_tokens() const { return RoamingArray<int32_t>(next_tokens_); }
  size_t sequence_count() const;
  RoamingArray<int32_t> sequence(size_t index) const;

  // [batch * beams, vocabulary], before the penalties. Zeros for a row that has finished while others go on.
  RoamingArray<float> logits();
  void set_logits(std::span<const float> logits);

  void set_input(const std::string& name, HostTensor tensor);
  HostTensor input(const std::string& name);
  HostTensor output(const std::string& name);
  void activate_adapter(const Adapters& adapters, const std::string& name);
  RunContext& context() { return context_; }
  const Model& model() const { return *params_.model; }
  SpeculativeStats speculative_stats() const;

 private:
  struct Entry {
    Continuation continuation;
    std::vector<int32_t> padded;  // The padded prompt and, without beams, what followed it.
    size_t prompt_length = 0;     // Without padding.
    bool finished = false;
  };

  const SearchOptions& options() const { return params_.rules.options; }
  bool keeps_eos() const { return params_.input_ids.has_value(); }
  size_t limit() const { return params_.length_limit(prompt_width_); }
  SharedConditioning conditioning_of(size_t entry) const;
  bool all_finished() const;
  // An idle row is left out of the passes. `finished` is all_finished(), which is too slow to ask for each row.
  bool is_idle(size_t entry, bool finished) const { return entries_[entry].finished && !finished; }
  void check_prompted(const char* call) const;

  PromptBatch checked_prompt(Prompts prompts) const;
  void extend_rows(const PromptBatch& batch);
  std::vector<Span> with_later_spans(std::span<const Span> spans, const PromptBatch& batch) const;
  // Keeps those that begin before `length`.
  void keep_spans(std::vector<Span> spans, size_t length);
  void adopt_prompt(const PromptBatch& batch);
  void clear();
  void refresh_next_tokens();

  std::vector<Row*> rows_of(size_t entry);
  Row& slot(size_t index);
  void ensure_logits();
  void feed(std::span<const Work> works);
  void advance_rows();
  void start_beams();
  void advance_beams();
  PassTensors last_pass(const char* call);
  TokenGrid beam_sequences() const;

  GeneratorParams params_;  // It owns the model, which outlives every member below.
  InterruptCheck check_interrupt_;
  RunContext context_;
  SpeculativeStats stats_;
  std::vector<SharedConditioning> conditionings_;
  std::vector<Span> spans_;
  std::vector<Entry> entries_;        // One for each prompt.
  std::vector<BeamGroup> beams_;      // Likewise, from a beam search's first step on. They take over the rows.
  mutable TokenGrid beam_results_;    // beam_sequences(), from when one is read until the next step.
  std::vector<int32_t> next_tokens_;  // [batch * beams]
  size_t length_ = 0;
  size_t prompt_width_ = 0;
  size_t pass_begin_ = 0, pass_end_ = 0;  // The columns that the caller last saw fed.
  bool awaits_token_ = false;             // compute_logits() was the last step taken.
  bool has_snapshot_ = false;             // The caller chooses the marks, so prompts add none.
};

}  // namespace ortgen
