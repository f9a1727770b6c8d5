#include "ops/batch_plan.h"

#include <algorithm>

#include "kernels/kernels.h"
#include "runtime/errors.h"

namespace ortgen {

void BatchPlan::append(const Run& run, std::vector<int32_t>& tensor) {
  for (const size_t count : {run.past, run.tokens.size(), run.logit_rows})
    tensor.push_back(static_cast<int32_t>(count));
  tensor.insert(tensor.end(), run.tokens.begin(), run.tokens.end());
  tensor.insert(tensor.end(), run.blocks.begin(), run.blocks.end());
}

void BatchPlan::read(std::span<const int32_t> tensor, size_t pool_blocks) {
  const auto take = [&](size_t count) {
    if (count > tensor.size()) throw ModelError(kPlanInput, " ends early");
    const auto taken = tensor.first(count);
    tensor = tensor.subspan(count);
    return taken;
  };
  runs_.clear();
  rows_ = logit_rows_ = 0;
  while (!tensor.empty()) {
    const auto header = take(3);
    const int32_t past = header[0], count = header[1], logit_rows = header[2];
    if (past < 0 || count < 1 || logit_rows < 0 || logit_rows > count)
      throw ModelError(kPlanInput, " asks for ", logit_rows, " logits of ", count, " tokens at position ", past);
    Run run{static_cast<size_t>(past), static_cast<size_t>(logit_rows), take(count), {}, rows_};
    run.blocks = take(kernels::ceil_div(run.past + run.tokens.size(), kernels::kPageTokens));
    for (const int32_t block : run.blocks)
      if (static_cast<size_t>(block) >= pool_blocks)
        throw ModelError(kPlanInput, " names block ", block, " in a pool of ", pool_blocks);
    runs_.push_back(run);
    rows_ += run.tokens.size();
    logit_rows_ += run.logit_rows;
  }
}

const BatchPlan::Run& BatchPlan::run_of(size_t row) const {
  return *(std::ranges::upper_bound(runs_, row, {}, &Run::first_row) - 1);
}

}  // namespace ortgen
