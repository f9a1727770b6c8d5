// Where the recurrent layers of one segment read their state, and where they write it.
#pragma once

#include <cstddef>
#include <vector>

namespace ortgen {

// Each address is of a whole state, laid out by CacheLayout::add_state. What is read is never written, so a pass that
// fails loses nothing.
struct SegmentState {
  struct Stop {
    size_t rows;  // It is the state after this many of the segment's rows.
    std::byte* data;
  };

  const std::byte* start = nullptr;  // Null at position 0, where the state is zeros.
  std::vector<Stop> stops;           // In order. The last is at the segment's end.
};

}  // namespace ortgen
