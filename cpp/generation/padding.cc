#include "generation/padding.h"

#include <algorithm>
#include <utility>

#include "generation/step.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

TokenGrid divide(const std::vector<int32_t>& flat, size_t batch_size) {
  if (flat.size() % batch_size != 0) {
    throw ArgumentError("a flat prompt of ", flat.size(), " tokens does not divide into batch_size=", batch_size,
                        " rows; pass a 2-D array");
  }
  TokenGrid rows;
  const auto width = static_cast<std::ptrdiff_t>(flat.size() / batch_size);
  for (auto start = flat.begin(); start != flat.end(); start += width) rows.emplace_back(start, start + width);
  return rows;
}

size_t longest(const TokenGrid& rows) {
  size_t width = 0;
  for (const auto& row : rows) width = std::max(width, row.size());
  return width;
}

}  // namespace

PromptBatch unpad(Prompts prompts, size_t batch_size, const Model& model) {
  TokenGrid rows = prompts.is_batch ? std::move(prompts.rows) : divide(prompts.rows[0], batch_size);
  if (rows.empty()) check_prompt(model, {});
  const size_t width = longest(rows);
  const bool padded =
      rows.size() > 1 && std::ranges::all_of(rows, [&](const auto& row) { return row.size() == width; });
  for (auto& row : rows) {
    while (padded && row.size() > 1 && row.back() == model.spec().pad_token_id) row.pop_back();
    check_prompt(model, row);
  }
  return {std::move(rows), width};
}

TokenGrid pad(TokenGrid rows, int32_t pad_token, size_t min_width) {
  const size_t width = std::max(longest(rows), min_width);
  for (auto& row : rows) row.resize(width, pad_token);
  return rows;
}

}  // namespace ortgen
