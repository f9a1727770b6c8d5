// The beams of one prompt: a BeamSearch, and a Row for each of its live beams.
#pragma once

#include <cstddef>
#include <vector>

#include "generation/row.h"
#include "search/beam_search.h"

namespace ortgen {

class BeamGroup {
 public:
  struct Plan {
    BeamSearch search;
    std::vector<Row> children;  // Best first.
  };

  // `rules` must outlive it. It starts with one empty row, which the caller exchanges for the prompt's.
  BeamGroup(const SearchRules& rules, size_t prompt_length);

  std::vector<Row>& rows() { return rows_; }
  const std::vector<Row>& rows() const { return rows_; }
  const BeamSearch& search() const { return search_; }

  // A step is planned and then taken, so that one group's failure leaves all the groups of a batch as they were.
  // Every row must have its logits.
  Plan plan(bool last) const;
  void take(Plan plan) noexcept;

 private:
  BeamSearch search_;
  size_t prompt_length_;
  std::vector<Row> rows_;
};

}  // namespace ortgen
