// The dictionary that Generator and Engine return from get_speculative_stats. docs/engine.md describes it.
#pragma once

#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include "generation/speculation.h"

namespace ortgen::bindings {

// onnxruntime-genai's figures for mechanisms and estimates that ortgen does not have. They stay 0.
inline constexpr const char* kAbsentCounts[] = {"adaptive_k_decreases",
                                                "adaptive_k_increases",
                                                "adaptive_k_observations",
                                                "adaptive_k_probes",
                                                "cooldown_entries",
                                                "cooldown_remaining",
                                                "cooldown_steps",
                                                "dflash2_admission_misses",
                                                "dflash2_disables",
                                                "dflash2_failures",
                                                "mtp_failures",
                                                "ngram_grammar_candidate_rejections",
                                                "ngram_history_syncs",
                                                "ngram_history_tokens_synced",
                                                "target_reanchor_forward_passes",
                                                "target_reconciliation_forward_passes",
                                                "tokens_buffered",
                                                "tokens_discarded"};
inline constexpr const char* kAbsentMeasures[] = {
    "adaptive_k_throughput",        "estimated_speedup",     "expected_tokens_per_round",   "observed_speedup",
    "target_baseline_ms_per_token", "target_overhead_ratio", "total_ngram_history_sync_ms", "total_reconciliation_ms",
    "total_target_reanchor_ms"};

inline pybind11::typing::Dict<pybind11::str, pybind11::float_> to_dict(const SpeculativeStats& stats) {
  const auto ratio = [](auto part, size_t whole) {
    return whole == 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  const size_t corrections = stats.partial_accept_rounds + stats.zero_accept_rounds;
  const size_t completed = corrections + stats.full_accept_rounds, emitted = stats.draft_tokens_accepted + completed;
  pybind11::dict values;
  values["rounds"] = stats.rounds;
  values["completed_rounds"] = completed;
  values["active_rounds"] = stats.active_rounds;
  values["interrupted_rounds"] = stats.rounds - completed - stats.active_rounds;
  values["full_accept_rounds"] = stats.full_accept_rounds;
  values["bonus_tokens"] = stats.full_accept_rounds;
  values["partial_accept_rounds"] = stats.partial_accept_rounds;
  values["zero_accept_rounds"] = stats.zero_accept_rounds;
  values["acceptance_length_histogram"] = stats.acceptance_lengths;
  values["standard_fallback_steps"] = stats.standard_fallback_steps;

  values["draft_tokens_proposed"] = stats.draft_tokens_proposed;
  values["draft_tokens_evaluated"] = stats.draft_tokens_accepted + corrections;
  values["draft_tokens_accepted"] = stats.draft_tokens_accepted;
  values["correction_tokens"] = corrections;
  values["tokens_queued"] = emitted;
  values["tokens_emitted"] = emitted;
  values["effective_k"] = stats.last_draft_length;
  values["ngram_lookup_hits"] = stats.ngram_lookup_hits;
  values["ngram_lookup_misses"] = stats.ngram_lookup_misses;
  values["ngram_lookup_tokens_proposed"] = stats.ngram_lookup_tokens_proposed;
  values["ngram_chained_tokens_proposed"] = stats.ngram_chained_tokens_proposed;
  values["acceptance_rate"] = ratio(stats.draft_tokens_accepted, stats.draft_tokens_proposed);
  values["avg_draft_tokens_per_round"] = ratio(stats.draft_tokens_proposed, stats.rounds);
  values["mean_emitted_tokens_per_round"] = ratio(emitted, stats.rounds);

  values["draft_forward_passes"] = stats.draft_forward_passes;
  values["target_forward_passes"] = stats.verify_passes + stats.plain_passes;
  values["target_verify_forward_passes"] = stats.verify_passes;
  values["total_draft_ms"] = stats.draft_ms;
  values["total_ngram_lookup_ms"] = stats.lookup_ms;
  values["total_target_ms"] = stats.verify_ms + stats.plain_ms;
  values["total_target_verify_ms"] = stats.verify_ms;
  values["avg_draft_ms_per_token"] = ratio(stats.draft_ms, stats.draft_tokens_proposed);
  values["avg_target_ms_per_round"] = ratio(stats.verify_ms, stats.rounds);

  values["formula_supported"] = false;
  for (const char* name : kAbsentCounts) values[name] = 0;
  for (const char* name : kAbsentMeasures) values[name] = 0.0;
  return values;
}

}  // namespace ortgen::bindings
