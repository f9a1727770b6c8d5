#include "generation/beam_group.h"

#include <utility>

namespace ortgen {

BeamGroup::BeamGroup(const SearchRules& rules, size_t prompt_length)
    : search_(rules), prompt_length_(prompt_length), rows_(1) {}

BeamGroup::Step BeamGroup::plan(bool last) const {
  std::vector<BeamSearch::Beam> beams;
  for (const Row& row : rows_) beams.push_back({row.logits(), {row.tokens(), prompt_length_}});
  Step step{search_};
  for (const auto& extension : step.search.step(beams, last)) {
    const Row& parent = rows_[extension.parent];
    step.children.emplace_back(parent.branch(parent.length(), parent.length())).push(extension.token);
  }
  return step;
}

void BeamGroup::take(Step step) noexcept {
  // The parents go before the next pass, so that an only child takes over its parent's cache without a copy.
  if (!step.children.empty()) rows_ = std::move(step.children);
  search_ = std::move(step.search);
}

}  // namespace ortgen
