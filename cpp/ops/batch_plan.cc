#include "ops/batch_plan.h"

#include <algorithm>

#include "kernels/kernels.h"
#include "runtime/errors.h"

namespace ortgen {

void BatchPlan::append(const Segment& segment, std::vector<int32_t>& tensor) {
  for (const size_t count : {segment.past, segment.tokens.size(), segment.logit_rows})
    tensor.push_back(static_cast<int32_t>(count));
  tensor.insert(tensor.end(), segment.tokens.begin(), segment.tokens.end());
  tensor.insert(tensor.end(), segment.blocks.begin(), segment.blocks.end());
}

void BatchPlan::read(std::span<const int32_t> tensor, size_t pool_blocks) {
  const auto take = [&](size_t count) {
    if (count > tensor.size()) throw ModelError(kPlanInput, " ends early");
    const auto taken = tensor.first(count);
    tensor = tensor.subspan(count);
    return taken;
  };
  segments_.clear();
  rows_ = logit_rows_ = 0;
  while (!tensor.empty()) {
    const auto header = take(3);
    const int32_t past = header[0], count = header[1], logit_rows = header[2];
    if (past < 0 || count < 1 || logit_rows < 0 || logit_rows > count)
      throw ModelError(kPlanInput, " asks for ", logit_rows, " logits of ", count, " tokens at position ", past);
    Segment segment{static_cast<size_t>(past), static_cast<size_t>(logit_rows), take(count), {}, rows_};
    segment.blocks = take(kernels::ceil_div(segment.past + segment.tokens.size(), kernels::kPageTokens));
    for (const int32_t block : segment.blocks)
      if (static_cast<size_t>(block) >= pool_blocks)
        throw ModelError(kPlanInput, " names block ", block, " in a pool of ", pool_blocks);
    segments_.push_back(segment);
    rows_ += segment.tokens.size();
    logit_rows_ += segment.logit_rows;
  }
}

const BatchPlan::Segment& BatchPlan::segment_of(size_t row) const {
  return *(std::ranges::upper_bound(segments_, row, {}, &Segment::first_row) - 1);
}

}  // namespace ortgen
