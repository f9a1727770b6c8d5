#include "ops/cross_attention.h"

#include <numeric>

#include "ops/attend.h"
#include "ops/cross_weights.h"
#include "ops/expect.h"
#include "ops/operations.h"
#include "ops/segment_conditioning.h"

namespace ortgen {
namespace {

size_t block_bytes_of(const LayerCache& cache) { return cache.page_offset(cache.kv_heads); }

LayerPages pages_of(const CrossPages& pages, size_t layer, const LayerCache& cache) {
  return {pages.memory.data() + pages.offsets[layer], block_bytes_of(cache), pages.blocks.data()};
}

struct CrossAttention {
  AttentionForm form;
  Value queries;
  size_t layer;

  void operator()(Frame& frame, const Value& output) const {
    std::vector<RowRun> runs;
    const CrossPages* last = nullptr;
    for (const BatchPlan::Segment& segment : frame.plan->segments()) {
      const CrossPages* pages = segment.conditioning ? segment.conditioning->cross_pages.get() : nullptr;
      if (!pages) throw ModelError("the graph has cross-attention, but a sequence has nothing to attend to");
      if (segment.cross_weights) record_weights(frame, segment, *pages);
      if (pages == std::exchange(last, pages)) {
        runs.back().rows += segment.rows;  // Beams then read the pages once for all of them.
      } else {
        runs.push_back({segment.first_row, segment.rows, pages->length, pages_of(*pages, layer, form.cache)});
      }
    }
    attend_rows(frame, form, runs, {frame.row(queries), queries.width}, frame.row(output));
  }

  // Attention itself never holds a whole row of weights, so those of the few heads that are wanted are found apart.
  void record_weights(Frame& frame, const BatchPlan::Segment& segment, const CrossPages& pages) const {
    CrossWeights& wanted = *segment.cross_weights;
    const size_t size = form.cache.format.head_size, positions = wanted.positions;
    if (positions > pages.length) throw ArgumentError("there are ", pages.length, " positions, not ", positions);
    for (size_t index = 0; index < wanted.heads.size(); ++index) {
      if (wanted.heads[index].first != layer) continue;
      const size_t head = wanted.heads[index].second;
      const float* keys = transposed_keys(frame, pages, head, positions);
      frame.workers.for_each(segment.rows, [&](size_t row) {
        const float* query = frame.row(queries, segment.first_row + row) + head * size;
        float* weights = &wanted.values[(index * wanted.tokens + segment.past + row) * positions];
        std::fill_n(weights, positions, 0.0f);
        for (size_t i = 0; i < size; ++i)
          frame.kernels.add_scaled(weights, keys + i * positions, query[i] * form.scale, positions, weights);
        const float largest = frame.kernels.max_value(weights, positions);
        const float inverse = 1 / frame.kernels.exp_shifted(weights, positions, largest, 1, weights);
        for (size_t i = 0; i < positions; ++i) weights[i] *= inverse;
      });
    }
  }

  // [head_size, positions], in the frame's temporary memory.
  const float* transposed_keys(Frame& frame, const CrossPages& pages, size_t head, size_t positions) const {
    const kernels::PageFormat format = form.cache.format;
    const LayerPages own = pages_of(pages, layer, form.cache);
    float* keys = frame.scratch.temporary.room_for<float>(format.head_size * positions);
    for (size_t position = 0; position < positions; ++position) {
      float key[kernels::kMaxHeadSize];
      const std::byte* page = own.block_of(position) + form.cache.page_offset(head);
      kernels::read_key(format, page, position % kernels::kPageTokens, key);
      for (size_t i = 0; i < format.head_size; ++i) keys[i * positions + position] = key[i];
    }
    return keys;
  }
};

}  // namespace

std::shared_ptr<const CrossPages> fill_cross_pages(const kernels::Kernels& kernels, Workers& workers,
                                                   std::span<const CrossLayer> layers,
                                                   std::span<const CrossSource> sources) {
  auto pages = std::make_shared<CrossPages>();
  const size_t length = pages->length = sources.front().length;
  pages->blocks.resize(kernels::ceil_div(length, kernels::kPageTokens));
  std::iota(pages->blocks.begin(), pages->blocks.end(), 0);
  size_t bytes = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    expect_size("positions for cross-attention", sources[layer].length, length);
    pages->offsets.push_back(bytes);
    bytes += pages->blocks.size() * block_bytes_of(layers[layer].cache);
  }
  pages->memory.grow_to(bytes);

  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const LayerCache& cache = layers[layer].cache;
    const RowRun run{0, length, length, pages_of(*pages, layer, cache)};
    const size_t width = cache.kv_heads * cache.format.head_size;
    store_rows(kernels, workers, cache, {&run, 1}, {sources[layer].keys, width}, {sources[layer].values, width});
  }
  return pages;
}

Operation build_cross_attention(const OperationSpec& spec) {
  const nlohmann::json& fields = spec.fields;
  const size_t heads = fields.at("heads");
  expect_size("columns of queries", spec.reads.at(0).width, spec.width);
  const LayerCache cache{.kv_heads = heads,
                         .format = {attention_head_size(spec.width, heads), fields.at("cache_bits")}};
  spec.cache.cross_layers.push_back({fields.at("keys"), fields.at("values"), cache});
  const AttentionForm form{.cache = cache, .heads = heads, .scale = fields.at("scale"), .causal = false};
  return CrossAttention{form, spec.reads[0], spec.cache.cross_layers.size() - 1};
}

}  // namespace ortgen
