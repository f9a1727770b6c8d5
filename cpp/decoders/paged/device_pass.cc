#include "decoders/paged/device_pass.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "decoders/paged/device_cache.h"

namespace ortgen {
namespace {

// [values], or [rows, values / rows].
template <class T>
HostTensor tensor_of(const std::vector<T>& values, size_t rows = 0) {
  return HostTensor::copy_of<T>(values, rows ? shape_of(rows, values.size() / rows) : shape_of(values.size()));
}

}  // namespace

PassShape PassShape::rounded() const {
  constexpr size_t kFewestBlocks = 4;
  const size_t width = std::bit_ceil(std::max(blocks, kFewestBlocks));
  return {std::bit_ceil(rows), width, width > kFewestBlocks ? width / 2 + 1 : 1};
}

DevicePass::DevicePass(const Model& model, std::span<const Feed> feeds, std::span<const BlockTable> tables,
                       PassShape shape) {
  std::vector<int32_t> tokens, token_positions, ends = {0}, pasts, logit_rows;
  std::vector<int32_t> blocks(shape.rows * shape.blocks, kSpareBlock);
  int32_t longest = 1;
  for (size_t row = 0; row < shape.rows; ++row) {
    static constexpr int32_t kFiller[] = {0};
    const bool is_real = row < feeds.size();
    const Feed feed = is_real ? feeds[row] : Feed{nullptr, kFiller, 1};
    const auto count = static_cast<int32_t>(feed.tokens.size());
    pasts.push_back(is_real ? static_cast<int32_t>(feed.sequence->length()) : 0);
    ends.push_back(ends.back() + count);
    longest = std::max(longest, count);
    tokens.insert(tokens.end(), feed.tokens.begin(), feed.tokens.end());
    for (int32_t i = 0; i < count; ++i) token_positions.push_back(pasts.back() + i);
    for (auto back = static_cast<int32_t>(feed.logit_rows); back > 0; --back) logit_rows.push_back(ends.back() - back);
    if (!is_real) continue;
    temperatures.resize(logit_rows.size(), feed.temperature);
    std::ranges::transform(tables[row], &blocks[row * shape.blocks], stored_block);
  }
  if (logit_rows.empty()) logit_rows.push_back(0);  // Providers fail on empty products.
  graph_rows = logit_rows.size();
  std::vector<float> scales(graph_rows, 1);
  std::ranges::transform(temperatures, scales.begin(), [](float temperature) { return 1 / temperature; });
  const size_t most = std::min(shape.blocks * kDeviceBlockTokens, model.positions());
  const size_t least = (shape.least_blocks - 1) * kDeviceBlockTokens;
  bounds = tensor_of<int32_t>({longest, static_cast<int32_t>(most), static_cast<int32_t>(least)});

  const auto add = [&]<class T>(const char* name, const std::vector<T>& values, size_t rows = 1) {
    if (const TensorInfo* info = model.session().find_input(name)) {
      inputs.push_back({&info->name, tensor_of(values, info->shape.size() == 2 ? rows : 0)});
    }
  };
  add("ortgen.tokens", tokens);
  add("ortgen.positions", token_positions);
  add("ortgen.ends", ends);
  add("ortgen.pasts", pasts);
  add("ortgen.blocks", blocks, shape.rows);
  add("ortgen.logit_rows", logit_rows);
  add("ortgen.scales", scales, graph_rows);
  if (const size_t switch_length = model.main_graph().traits().rotary_switch_length) {
    const bool is_long = feeds.front().sequence->length() + feeds.front().tokens.size() > switch_length;
    std::vector<int32_t> table_rows(most);  // The long table follows that many rows of the short one.
    std::iota(table_rows.begin(), table_rows.end(), static_cast<int32_t>(is_long ? switch_length : 0));
    add("ortgen.table_rows", table_rows);
  }
}

Logits DevicePass::results(const HostTensor& shortlists, Buffer logits, size_t vocab_size) const {
  if (temperatures.empty()) return {};
  Logits results(RoamingArray<float>(temperatures.size() * vocab_size, std::move(logits)));
  std::vector<float> row(shortlists.shape[1]);  // The scores, their tokens, and the total repeated.
  const size_t size = row.size() / 3, row_bytes = row.size() * sizeof(float);
  for (const float temperature : temperatures) {
    std::memcpy(row.data(), &shortlists.bytes[results.shortlists.size() * row_bytes], row_bytes);
    Shortlist& shortlist = results.shortlists.emplace_back(Shortlist{{}, row.back(), temperature});
    if (!std::isfinite(shortlist.total)) continue;
    for (size_t i = 0; i < size; ++i) shortlist.best.push_back({static_cast<int32_t>(row[size + i]), row[i]});
  }
  return results;
}

}  // namespace ortgen
