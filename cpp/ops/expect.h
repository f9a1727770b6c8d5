// Checks on the sizes that a model file declares.
#pragma once

#include <cstddef>

#include "runtime/errors.h"

namespace ortgen {

inline void expect_size(const char* what, size_t found, size_t expected) {
  if (found != expected) throw ModelError("expected ", expected, " ", what, ", but found ", found);
}

// The limit keeps products of two widths far from overflow.
inline void expect_width(const char* what, size_t width) {
  constexpr size_t kWidest = size_t{1} << 24;
  if (width == 0 || width > kWidest) throw ModelError(what, " must be from 1 to ", kWidest, ", not ", width);
}

inline void expect_columns(const char* what, size_t first, size_t count, size_t width) {
  if (first > width || count > width - first)
    throw ModelError("an operation needs ", count, " columns of ", what, " from column ", first, ", but has ", width);
}

}  // namespace ortgen
