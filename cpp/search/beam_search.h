// Beam search for one prompt, scored as transformers scores it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "search/processors.h"
#include "search/token_picker.h"

namespace ortgen {

struct Hypothesis {
  std::vector<int32_t> tokens;  // Those generated, with the EOS if there is one.
  float score;                  // The sum of their log-probabilities, over their count to the power length_penalty.
};

class BeamSearch {
 public:
  struct Beam {
    std::span<const float> logits;
    History history;
  };
  struct Extension {
    size_t parent;  // An index into the beams that were passed.
    int32_t token;
    float logprob;  // Of all the tokens generated.
  };

  // `rules` must outlive it.
  explicit BeamSearch(const SearchRules& rules) : rules_(&rules) {}

  bool done() const { return done_; }

  // Takes the prompt, or the beams that the step before returned. Returns num_beams beams, best first, or fewer if
  // that many cannot go on. At the `last` step, every hypothesis ends.
  std::vector<Extension> step(std::span<const Beam> beams, bool last);
  // Best first. Until the search is done, the live beams are among them.
  std::vector<Hypothesis> ranked() const;

 private:
  std::vector<Extension> best_extensions(std::span<const Beam> beams) const;
  Hypothesis with_length_penalty(Hypothesis hypothesis) const;
  bool can_improve() const;

  const SearchRules* rules_;
  std::vector<Hypothesis> live_ = {{{}, 0}};  // Best first; their scores are plain sums.
  std::vector<Hypothesis> finished_;          // Best first; at most num_beams.
  bool done_ = false;
};

}  // namespace ortgen
