#include "generation/beam_group.h"

#include <utility>

namespace ortgen {

BeamGroup::BeamGroup(const SearchRules& rules, Row prompt) : search_(rules), prompt_length_(prompt.length()) {
  rows_.push_back(std::move(prompt));
}

BeamGroup::Step BeamGroup::plan(bool last) const {
  std::vector<BeamSearch::Beam> beams;
  for (const Row& row : rows_) beams.push_back({row.logits(), {row.tokens(), prompt_length_}});
  Step step{search_};
  step.extensions = step.search.step(beams, last);
  return step;
}

void BeamGroup::take(Step step) {
  std::vector<Row> children;
  for (const auto& extension : step.extensions) {
    const Row& parent = rows_[extension.parent];
    children.push_back(parent.branch(parent.length(), parent.length()));
    children.back().push(extension.token);
  }
  // The parents go before the next pass, so that an only child takes over its parent's cache without a copy.
  if (!children.empty()) rows_ = std::move(children);
  search_ = std::move(step.search);
}

}  // namespace ortgen
