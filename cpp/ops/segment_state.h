// Where the recurrent layers of one segment read their state, and where they write it.
#pragma once

#include <cstddef>
#include <vector>

namespace ortgen {

// A state can be as large as a tenth of the weights, so a step of a few tokens does not write one. It writes a small
// record of each token instead, from which later steps bring the state up to date as they read it, bit for bit.
// Dropping records is then all that it takes to rewind.
//
// Each address is of a whole state or record: see CacheLayout::add_state. What is read is never written, so a pass that
// fails loses nothing.
struct SegmentState {
  static constexpr size_t kMostRecords = 17;  // A token and the longest draft.

  struct Stop {
    size_t rows;  // It is the state after this many of the segment's rows, which may be 0.
    std::byte* data;
  };

  const std::byte* start = nullptr;       // Null for zeros.
  std::vector<const std::byte*> journal;  // The records of the tokens between `start` and the segment.
  std::vector<Stop> stops;                // The states to write, in order.
  std::vector<std::byte*> records;        // To write: one for each row after the last stop.
};

}  // namespace ortgen
