// The settings and counters of speculative decoding.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <memory>
#include <string_view>

#include "search/option_table.h"

namespace ortgen {

class Model;

inline constexpr size_t kMaxDraftTokens = 16;

struct SpeculativeOptions {
  // Throws ArgumentError for an unknown name or a value out of range.
  void set(std::string_view name, OptionValue value);
  NamedOptions list() const;
  // Throws ArgumentError if draft_model cannot draft for `target`.
  void check(const Model& target) const;
  bool enabled() const { return ngram_size > 0 || draft_model; }

  size_t max_draft_tokens = 7;  // With the last real token, two of the kernels' tiles of four rows.
  size_t min_adaptive_k = 0;    // Backing off stops at drafts of this length.
  bool cooldown = true;         // Whether to back off at all.
  size_t ngram_size = 0;        // The shortest match that lookup accepts; 0 turns lookup off.
  bool ngram_chained_lookup = true;
  std::shared_ptr<const Model> draft_model;
};

struct SpeculativeStats {
  size_t rounds = 0;                   // Decode steps that checked a draft.
  size_t standard_fallback_steps = 0;  // Those that could have, and did not.
  size_t draft_tokens_proposed = 0;
  size_t draft_tokens_accepted = 0;
  size_t draft_forward_passes = 0;
  size_t ngram_lookup_hits = 0;
  size_t ngram_lookup_misses = 0;
  size_t ngram_lookup_tokens_proposed = 0;
  size_t ngram_chained_tokens_proposed = 0;
  size_t last_draft_length = 0;

  // A round is complete once a token follows what was accepted of its draft. An EOS or a rewind interrupts it.
  size_t full_accept_rounds = 0;
  size_t partial_accept_rounds = 0;
  size_t zero_accept_rounds = 0;
  size_t active_rounds = 0;
  std::array<size_t, 8> acceptance_lengths{};  // Complete rounds by tokens accepted. The last holds all the longer.

  size_t verify_passes = 0;  // The target's, with a draft
  size_t plain_passes = 0;   // and without.
  double verify_ms = 0, plain_ms = 0, draft_ms = 0, lookup_ms = 0;
};

// Adds its lifetime to a total of milliseconds.
class Stopwatch {
 public:
  explicit Stopwatch(double& total_ms) : total_ms_(total_ms) {}
  ~Stopwatch() { total_ms_ += std::chrono::duration<double, std::milli>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  double& total_ms_;
  Clock::time_point start_ = Clock::now();
};

// How long a draft is worth making.
struct DraftLimits {
  size_t min_tokens;
  size_t max_tokens;
  double break_even;  // A token pays if its chance of being accepted, with all before it, is at least this.

  // For a step that decodes `batch_size` rows.
  static DraftLimits of(const SpeculativeOptions& options, size_t room, size_t batch_size);
};

// Moves a running estimate of a chance towards what just happened.
inline void observe(double& chance, bool happened) { chance += 0.1 * ((happened ? 1 : 0) - chance); }

}  // namespace ortgen
