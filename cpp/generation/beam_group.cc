#include "generation/beam_group.h"

#include <utility>

namespace ortgen {

BeamGroup::BeamGroup(const SearchRules& rules, size_t prompt_length)
    : search_(rules), prompt_length_(prompt_length), rows_(1) {}

BeamGroup::Plan BeamGroup::plan(bool last) const {
  std::vector<BeamSearch::Beam> beams;
  for (const Row& row : rows_) beams.push_back({row.logits(), {row.tokens(), prompt_length_}});
  Plan plan{search_};
  for (const auto& extension : plan.search.step(beams, last)) {
    const Row& parent = rows_[extension.parent];
    plan.children.emplace_back(parent.branch(parent.length(), parent.length())).push(extension.token);
  }
  return plan;
}

void BeamGroup::take(Plan plan) noexcept {
  // The parents go before the next pass, so that an only child takes over its parent's cache without a copy.
  if (!plan.children.empty()) rows_ = std::move(plan.children);
  search_ = std::move(plan.search);
}

}  // namespace ortgen
