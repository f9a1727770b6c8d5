// The operators index the KV pool by a plan's numbers, so a plan that lies must not be read.
#include "ops/batch_plan.h"

#include <climits>

#include "check.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

constexpr size_t kPoolBlocks = 4;

void check_refused(const std::vector<int32_t>& tensor, const std::string& reason) {
  std::string error = "no error";
  try {
    BatchPlan().read(tensor, kPoolBlocks);
  } catch (const ModelError& refusal) {
    error = refusal.what();
  }
  testing::check(error.find(reason) != std::string::npos, "expected '" + reason + "', got: " + error);
}

}  // namespace
}  // namespace ortgen

int main() {
  using namespace ortgen;
  // Two tokens that cross into a second block, then one token of another sequence.
  const std::vector<int32_t> sound = {31, 2, 1, 7, 8, 0, 3, 0, 1, 1, 9, 2};
  BatchPlan plan;
  plan.read(sound, kPoolBlocks);
  testing::check(plan.rows() == 3 && plan.logit_rows() == 2, "the rows of both segments are counted");
  testing::check(plan.segment_of(1).blocks[1] == 3 && plan.segment_of(2).blocks[0] == 2,
                 "each row finds its own blocks");

  for (int length = 1; length < 7; ++length) check_refused({sound.begin(), sound.begin() + length}, "ends early");
  check_refused({INT_MAX, 1, 1, 9, 0}, "ends early");
  check_refused({0, INT_MAX, 1, 9, 0}, "ends early");
  check_refused({0, 1, 1, 9, 4}, "names block 4 in a pool of 4");
  check_refused({0, 1, 1, 9, -1}, "names block -1");
  check_refused({-1, 1, 1, 9, 0}, "at position -1");
  check_refused({0, 0, 0}, "of 0 tokens");
  check_refused({0, 1, 2, 9, 0}, "2 logits of 1 tokens");
  check_refused({0, 1, -1, 9, 0}, "-1 logits");
  return testing::report();
}
