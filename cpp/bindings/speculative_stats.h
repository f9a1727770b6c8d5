// The dictionary that Generator and Engine return from get_speculative_stats.
#pragma once

#include <pybind11/typing.h>

#include "generation/speculation.h"

namespace ortgen::bindings {

inline pybind11::typing::Dict<pybind11::str, pybind11::float_> to_dict(const SpeculativeStats& stats) {
  const auto ratio = [](size_t part, size_t whole) {
    return whole == 0 ? 0.0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  pybind11::dict values;
  values["rounds"] = stats.rounds;
  values["standard_fallback_steps"] = stats.standard_fallback_steps;
  values["draft_tokens_proposed"] = stats.draft_tokens_proposed;
  values["draft_tokens_accepted"] = stats.draft_tokens_accepted;
  values["draft_forward_passes"] = stats.draft_forward_passes;
  values["ngram_lookup_hits"] = stats.ngram_lookup_hits;
  values["ngram_lookup_misses"] = stats.ngram_lookup_misses;
  values["acceptance_rate"] = ratio(stats.draft_tokens_accepted, stats.draft_tokens_proposed);
  values["avg_draft_tokens_per_round"] = ratio(stats.draft_tokens_proposed, stats.rounds);
  return values;
}

}  // namespace ortgen::bindings
