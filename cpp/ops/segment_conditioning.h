// A sequence's conditioning, in the form in which operations read it.
#pragma once

namespace ortgen {

// It does not change while a run can see it.
struct SegmentConditioning {};

}  // namespace ortgen
