// The beams of one prompt: a BeamSearch, and a Row for each of its live beams.
#pragma once

#include <cstddef>
#include <vector>

#include "generation/row.h"
#include "search/beam_search.h"

namespace ortgen {

class BeamGroup {
 public:
  struct Step {
    BeamSearch search;
    std::vector<BeamSearch::Extension> extensions;
  };

  // `rules` must outlive it.
  BeamGroup(const SearchRules& rules, Row prompt);

  std::vector<Row>& rows() { return rows_; }
  const BeamSearch& search() const { return search_; }

  // A step is planned and then taken, so that one group's failure leaves all the groups of a batch as they were.
  // Every row must have its logits.
  Step plan(bool last) const;
  void take(Step step);

 private:
  BeamSearch search_;
  size_t prompt_length_;
  std::vector<Row> rows_;
};

}  // namespace ortgen
