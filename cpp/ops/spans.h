// Stretches of a sequence whose embeddings are given, as an image's are, and not looked up by token.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace ortgen {

// Immutable.
class Embeddings {
 public:
  // `values` are [rows, width]. With a `grid_width`, the rows fill a grid line by line. Throws ArgumentError unless
  // the sizes agree.
  Embeddings(std::vector<float> values, size_t rows, size_t grid_width, bool bidirectional);

  size_t rows() const { return rows_; }
  size_t width() const { return values_.size() / rows_; }
  size_t bytes() const { return values_.size() * sizeof(float); }
  std::span<const float> row(size_t index) const { return std::span(values_).subspan(index * width(), width()); }
  size_t grid_width() const { return grid_width_; }
  // Whether each row attends to the later ones too. They must then be fed in one pass.
  bool bidirectional() const { return bidirectional_; }

  bool operator==(const Embeddings&) const = default;

 private:
  size_t hash_;  // First, since it settles nearly every comparison.
  size_t rows_;
  size_t grid_width_;
  bool bidirectional_;
  std::vector<float> values_;
};

struct Span {
  size_t start;  // The index of the first token that it stands in for.
  std::shared_ptr<const Embeddings> embeddings;

  size_t end() const { return start + embeddings->rows(); }
};

// For multi-axis rotary embedding: time, height and width, which are equal for text. None exceeds the token's index.
using Position = std::array<size_t, 3>;

// A sequence's spans.
class Spans {
 public:
  Spans() = default;
  // Throws ArgumentError unless each begins after the last has ended.
  explicit Spans(std::vector<Span> spans);

  const std::vector<Span>& list() const { return spans_; }
  // The one that holds this token, or null.
  const Span* at(size_t index) const;
  // Whether any token's position differs from its index.
  bool has_grids() const { return has_grids_; }
  Position position(size_t index) const;
  // One past the last token that this one attends to.
  size_t visible_end(size_t index) const;
  // How many leading tokens are treated alike by both: SIZE_MAX if all are.
  size_t agreed_length(const Spans& other) const;

 private:
  // How many start at or before this token.
  size_t started_by(size_t index) const;

  std::vector<Span> spans_;
  std::vector<size_t> skipped_ = {0};  // Before each span and after the last: how far positions lag behind indices.
  bool has_grids_ = false;
};

}  // namespace ortgen
