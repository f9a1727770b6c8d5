#include "ops/attend.h"

#include <atomic>

namespace ortgen {
namespace {

using kernels::ceil_div;
using kernels::kPageTokens;
using kernels::kSpanTokens;

// The queries that share a KV head are listed row by row, and cut into tiles. A tile reads the pages once.
struct Tile {
  const RowRun* run;
  size_t first, count;   // In that list, for this run.
  kernels::Range spans;  // Those that it can see.
  size_t first_piece;    // How many spans the tiles before it have.
};
constexpr size_t kTileQueries = 48;
constexpr size_t kTileFloats = 8 * (kernels::kMaxHeadSize + kernels::kPanel);  // Wide heads make smaller tiles.

size_t position_of(const RowRun& run, size_t index) { return run.length - run.rows + index; }

kernels::RotaryArgs angles_of(const RowRun& run, size_t index, size_t head_size) {
  const RotaryTable* table = run.rotary;
  if (!table) return {head_size, 0};
  const size_t offset = (position_of(run, index) - table->first_index) * table->pairs;
  return {head_size, table->pairs, table->interleaved, &table->cos[offset], &table->sin[offset]};
}

// No hardware prefetcher follows one head through rows that are kilobytes apart.
void prefetch_floats(const float* values, size_t count) {
  for (size_t i = 0; i < count; i += kernels::kPanel) __builtin_prefetch(values + i);
}

struct PageWriter {
  const kernels::Kernels& kernels;
  const LayerCache& cache;
  HeadRows keys, values;

  void store(const RowRun& run, size_t index, size_t kv_head) const {
    const size_t size = cache.format.head_size, row = run.first_row + index, position = position_of(run, index);
    for (const HeadRows& rows : {keys, values})
      if (index + 1 < run.rows) prefetch_floats(rows.data + (row + 1) * rows.stride + kv_head * size, size);
    float key[kernels::kMaxHeadSize];
    kernels.rotate(angles_of(run, index, size), keys.data + row * keys.stride + kv_head * size, 1, key);
    kernels.store(cache.format, key, values.data + row * values.stride + kv_head * size,
                  run.pages.block_of(position) + cache.page_offset(kv_head), position % kPageTokens);
  }
};

class AttentionCall {
 public:
  AttentionCall(Frame& frame, const AttentionForm& form, HeadRows queries, float* output, PageWriter writer)
      : frame_(frame),
        form_(form),
        format_(form.cache.format),
        group_(form.heads / form.cache.kv_heads),
        tile_queries_(std::min(kTileQueries, kTileFloats / format_.partial_floats() / 8 * 8)),
        queries_(queries),
        output_(output),
        writer_(writer) {}

  void execute(std::span<const RowRun> runs) {
    std::vector<RowRun> stored_first;
    for (const RowRun& run : runs) {
      cut_tiles(run);
      if (writer_.keys.data && !stores_late(run)) stored_first.push_back(run);
    }
    store_rows(frame_.kernels, frame_.workers, form_.cache, stored_first, writer_.keys, writer_.values);

    // With few tiles, as in decoding, the spans are shared out instead.
    const size_t tasks = form_.cache.kv_heads * tiles_.size(), threads = frame_.workers.threads();
    if (threads > 1 && pieces_ > tiles_.size() && tasks < 4 * threads) return attend_by_span();
    frame_.workers.for_each(tasks, [&](size_t task) {
      const size_t kv_head = task / tiles_.size();
      const Tile& tile = tiles_[task % tiles_.size()];
      alignas(64) float totals[kTileFloats];
      start(kv_head, tile, form_.sinks, totals);
      attend(kv_head, tile, tile.spans, totals);
      finish(kv_head, tile, totals);
    });
  }

 private:
  // A run of one tile is stored by the thread that is about to read its page, as no other will.
  bool stores_late(const RowRun& run) const { return writer_.keys.data && run.rows * group_ <= tile_queries_; }

  size_t head_of(size_t kv_head, size_t query) const { return kv_head * group_ + query % group_; }

  kernels::Range visible_around(const RowRun& run, size_t query) const {
    const size_t end = position_of(run, query / group_) + 1;
    return {form_.window && end > form_.window ? end - form_.window : 0,
            form_.lookahead ? end + std::min(*form_.lookahead, run.length - end) : run.length};
  }

  kernels::Range visible(const RowRun& run, size_t query) const {
    if (!form_.causal) return visible_around(run, query);
    const size_t end = position_of(run, query / group_) + 1;
    const size_t begin = form_.window && end > form_.window ? end - form_.window : 0;
    return {begin, run.spans ? std::min(run.spans->visible_end(end - 1), run.length) : end};
  }

  void cut_tiles(const RowRun& run) {
    for (size_t first = 0, queries = run.rows * group_; first < queries; first += tile_queries_) {
      const size_t count = std::min(tile_queries_, queries - first);
      const kernels::Range spans{visible(run, first).begin / kSpanTokens,
                                 ceil_div(visible(run, first + count - 1).end, kSpanTokens)};
      tiles_.push_back({&run, first, count, spans, pieces_});
      pieces_ += spans.end - spans.begin;
    }
  }

  void start(size_t kv_head, const Tile& tile, std::span<const float> sinks, float* totals) const {
    std::fill_n(totals, tile.count * format_.partial_floats(), 0.0f);
    for (size_t i = 0; i < tile.count; ++i) {
      float* statistics = totals + i * format_.partial_floats() + format_.width();
      statistics[0] = sinks.empty() ? kernels::kNoScore : sinks[head_of(kv_head, tile.first + i)];
      statistics[1] = sinks.empty() ? 0 : 1;
    }
  }

  void attend(size_t kv_head, const Tile& tile, kernels::Range spans, float* totals) const {
    const RowRun& run = *tile.run;
    for (size_t index = 0; stores_late(run) && index < run.rows; ++index) {
      const size_t span = position_of(run, index) / kSpanTokens;
      if (spans.begin <= span && span < spans.end) writer_.store(run, index, kv_head);
    }
    alignas(64) float queries[kTileFloats];
    kernels::Range seen[kTileQueries];
    const float* biases[kTileQueries];
    const auto query_at = [&](size_t query) {
      return queries_.data + (run.first_row + query / group_) * queries_.stride +
             head_of(kv_head, query) * format_.head_size;
    };
    for (size_t i = 0; i < tile.count; ++i) prefetch_floats(query_at(tile.first + i), format_.head_size);
    for (size_t i = 0, size = format_.head_size; i < tile.count; ++i) {
      const size_t query = tile.first + i, index = query / group_;
      const float* head = query_at(query);
      frame_.kernels.rotate(angles_of(run, index, size), head, form_.scale, queries + i * format_.width());
      frame_.kernels.prepare_query(format_, queries + i * format_.width());
      seen[i] = visible(run, query);
    }
    const kernels::AttendArgs args{.format = format_,
                                   .pages = run.pages.pool + form_.cache.page_offset(kv_head),
                                   .block_bytes = run.pages.block_bytes,
                                   .blocks = run.pages.blocks,
                                   .softcap = form_.softcap,
                                   .queries = queries,
                                   .count = tile.count,
                                   .visible = seen,
                                   .biases = form_.bias ? biases : nullptr};
    for (size_t span = spans.begin; span < spans.end; ++span) {
      for (size_t i = 0, query = tile.first; form_.bias && i < tile.count; ++i, ++query)
        biases[i] = form_.bias->of_span(head_of(kv_head, query), position_of(run, query / group_), span);
      frame_.kernels.attend(args, span, totals);
    }
  }

  void finish(size_t kv_head, const Tile& tile, const float* totals) const {
    for (size_t i = 0; i < tile.count; ++i) {
      const size_t query = tile.first + i, row = tile.run->first_row + query / group_;
      frame_.kernels.finish(format_, totals + i * format_.partial_floats(),
                            output_ + (row * form_.heads + head_of(kv_head, query)) * format_.head_size);
    }
  }

  // A task is one span of a tile. Whoever ends a tile's last task merges them all, in order.
  void attend_by_span() const {
    const size_t kv_heads = form_.cache.kv_heads, stride = format_.partial_floats();
    const size_t piece_floats = std::ranges::max(tiles_, {}, &Tile::count).count * stride;
    float* partials = frame_.scratch.temporary.room_for<float>(kv_heads * pieces_ * piece_floats);
    std::vector<std::atomic<size_t>> ended(kv_heads * tiles_.size());
    frame_.workers.for_each(kv_heads * pieces_, [&](size_t task) {
      const size_t kv_head = task / pieces_;
      const size_t index =
          std::ranges::upper_bound(tiles_, task % pieces_, {}, &Tile::first_piece) - 1 - tiles_.begin();
      const Tile& tile = tiles_[index];
      const size_t first_task = kv_head * pieces_ + tile.first_piece, count = tile.spans.end - tile.spans.begin;
      const size_t span = tile.spans.begin + task - first_task;
      start(kv_head, tile, {}, partials + task * piece_floats);
      attend(kv_head, tile, {span, span + 1}, partials + task * piece_floats);
      if (ended[kv_head * tiles_.size() + index].fetch_add(1, std::memory_order_acq_rel) + 1 < count) return;

      alignas(64) float totals[kTileFloats];
      start(kv_head, tile, form_.sinks, totals);
      for (size_t piece = first_task; piece < first_task + count; ++piece)
        for (size_t i = 0; i < tile.count; ++i)
          frame_.kernels.merge(format_, partials + piece * piece_floats + i * stride, totals + i * stride);
      finish(kv_head, tile, totals);
    });
  }

  Frame& frame_;
  const AttentionForm& form_;
  const kernels::PageFormat format_;
  const size_t group_;  // Query heads per KV head.
  const size_t tile_queries_;
  const HeadRows queries_;
  float* const output_;
  const PageWriter writer_;
  std::vector<Tile> tiles_;
  size_t pieces_ = 0;  // The spans of all tiles.
};

}  // namespace

// A task fills one page, whose positions share cache lines. If there are enough blocks, it fills all the heads' pages
// of one, and so reads its rows in the order in which they lie.
void store_rows(const kernels::Kernels& kernels, Workers& workers, const LayerCache& cache,
                std::span<const RowRun> runs, HeadRows keys, HeadRows values) {
  std::vector<std::pair<const RowRun*, kernels::Range>> pages;
  for (const RowRun& run : runs) {
    for (size_t index = 0; index < run.rows; index = pages.back().second.end)
      pages.push_back({&run, {index, std::min(run.rows, index + kPageTokens - position_of(run, index) % kPageTokens)}});
  }
  const PageWriter writer{kernels, cache, keys, values};
  const size_t heads = pages.size() >= 4 * workers.threads() ? cache.kv_heads : 1;
  workers.for_each(pages.size() * cache.kv_heads / heads, [&](size_t task) {
    const auto [run, indices] = pages[task % pages.size()];
    for (size_t index = indices.begin; index < indices.end; ++index)
      for (size_t head = 0; head < heads; ++head) writer.store(*run, index, task / pages.size() + head);
  });
}

void attend_rows(Frame& frame, const AttentionForm& form, std::span<const RowRun> runs, HeadRows queries, float* output,
                 HeadRows keys, HeadRows values) {
  AttentionCall(frame, form, queries, output, {frame.kernels, form.cache, keys, values}).execute(runs);
}

}  // namespace ortgen
