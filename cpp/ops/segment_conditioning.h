// A sequence's conditioning, in the form in which operations read it.
#pragma once

#include <memory>

#include "ops/spans.h"

namespace ortgen {

struct CrossPages;     // ops/cross_pages.h
class LowRankAdapter;  // ops/low_rank.h

// It does not change while a run can see it.
struct SegmentConditioning {
  std::shared_ptr<const CrossPages> cross_pages;  // Null unless the decoder has cross-attention.
  std::shared_ptr<const LowRankAdapter> adapter;  // May be null.
  Spans spans;
};

}  // namespace ortgen
