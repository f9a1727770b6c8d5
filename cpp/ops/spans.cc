#include "ops/spans.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "runtime/errors.h"

namespace ortgen {

Embeddings::Embeddings(std::vector<float> values, size_t rows, size_t grid_width, bool bidirectional)
    : hash_(
          std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)})),
      rows_(rows),
      grid_width_(grid_width),
      bidirectional_(bidirectional),
      values_(std::move(values)) {
  if (values_.empty() || rows == 0 || values_.size() % rows || (grid_width && rows % grid_width)) {
    throw ArgumentError(values_.size(), " numbers are not ", rows, " embeddings in lines of ", grid_width);
  }
}

Spans::Spans(std::vector<Span> spans) : spans_(std::move(spans)) {
  for (size_t end = 0; const Span& span : spans_) {
    if (!span.embeddings || span.start < end || span.end() < span.start)
      throw ArgumentError("spans of embeddings must be in order, and may not overlap");
    end = span.end();
    // A grid takes as many positions as its longer side.
    const size_t rows = span.embeddings->rows(), width = span.embeddings->grid_width();
    skipped_.push_back(skipped_.back() + (width ? rows - std::max(width, rows / width) : 0));
    has_grids_ = has_grids_ || width;
  }
}

size_t Spans::started_by(size_t index) const {
  return std::ranges::upper_bound(spans_, index, {}, &Span::start) - spans_.begin();
}

const Span* Spans::at(size_t index) const {
  const size_t started = started_by(index);
  return started && index < spans_[started - 1].end() ? &spans_[started - 1] : nullptr;
}

Position Spans::position(size_t index) const {
  const Span* span = at(index);
  const size_t width = span ? span->embeddings->grid_width() : 0, started = started_by(index);
  if (!width) return {index - skipped_[started], index - skipped_[started], index - skipped_[started]};
  const size_t corner = span->start - skipped_[started - 1], cell = index - span->start;
  return {corner, corner + cell / width, corner + cell % width};
}

size_t Spans::visible_end(size_t index) const {
  const Span* span = at(index);
  return span && span->embeddings->bidirectional() ? span->end() : index + 1;
}

size_t Spans::agreed_length(const Spans& other) const {
  const auto [own, theirs] = std::ranges::mismatch(spans_, other.spans_, [](const Span& a, const Span& b) {
    return a.start == b.start && (a.embeddings == b.embeddings || *a.embeddings == *b.embeddings);
  });
  return std::min(own == spans_.end() ? SIZE_MAX : own->start, theirs == other.spans_.end() ? SIZE_MAX : theirs->start);
}

}  // namespace ortgen
