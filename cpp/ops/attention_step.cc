#include "ops/attention_step.h"

#include <array>

#include "ops/expect.h"

namespace ortgen {
namespace {

using kernels::ceil_div;
using kernels::kMaxQueries;
using kernels::kPageTokens;
using kernels::kSpanTokens;

constexpr size_t kMaxHeadSize = 1024;  // Heads and partial results are kept on the stack.
constexpr size_t kMaxPartial = kMaxHeadSize + kernels::kPanel;

// The queries that share a KV head are listed token by token, and cut into tiles. A tile reads the cache once.
struct Tile {
  const BatchPlan::Run* run;
  size_t first, count;   // In that list, for this run.
  kernels::Range spans;  // Those that it can see.
  size_t first_piece;    // How many spans the tiles before it have.
};

class AttentionPass {
 public:
  AttentionPass(const AttentionStep& step, Frame& frame, const Value& output)
      : step_(step),
        frame_(frame),
        output_(output),
        format_(step.cache.format),
        group_(step.heads / step.cache.kv_heads) {}

  void run() {
    cut_tiles();
    const size_t kv_heads = step_.cache.kv_heads, rows = frame_.all_rows;
    // With few tiles, as in decoding, the spans are shared out instead.
    const bool by_span = pieces_ > tiles_.size() && tiles_.size() * kv_heads < 4 * frame_.workers.threads();
    const size_t query_floats = kernels::round_up(rows * output_.width, kernels::kPanel);
    queries_ = frame_.scratch.step.room_for<float>(query_floats + (by_span ? kv_heads * pieces_ * tile_floats() : 0));

    frame_.workers.for_each_row(rows, output_.width, [&](size_t row) { prepare(row); });
    if (by_span) return attend_by_span(queries_ + query_floats);
    frame_.workers.for_each(kv_heads * tiles_.size(),
                            [&](size_t task) { attend_whole(task / tiles_.size(), tiles_[task % tiles_.size()]); });
  }

 private:
  size_t tile_floats() const { return kMaxQueries * format_.partial_floats(); }

  kernels::Range visible(const BatchPlan::Run& run, size_t query) const {
    const size_t end = run.past + query / group_ + 1;
    return {step_.window && end > step_.window ? end - step_.window : 0, end};
  }

  // queries_ is [kv_heads, rows, group, head_size].
  float* query(size_t kv_head, size_t row) const {
    return queries_ + (kv_head * frame_.all_rows + row) * group_ * format_.head_size;
  }

  const RotaryTable* rotary_table(const BatchPlan::Run& run) const {
    const RotaryTable* chosen = nullptr;
    for (const auto& table : step_.rotary)
      if (run.past + run.tokens.size() > table->beyond) chosen = table.get();
    return chosen;
  }

  void cut_tiles() {
    for (const BatchPlan::Run& run : frame_.scratch.plan.runs()) {
      const size_t end = run.past + run.tokens.size(), queries = run.tokens.size() * group_;
      if (const RotaryTable* table = rotary_table(run); table && end > table->positions())
        throw ModelError(end, " tokens are more than the ", table->positions(), " in the rotary table");
      for (size_t first = 0; first < queries; first += kMaxQueries) {
        const size_t count = std::min(kMaxQueries, queries - first);
        const kernels::Range spans{visible(run, first).begin / kSpanTokens,
                                   ceil_div(visible(run, first + count - 1).end, kSpanTokens)};
        tiles_.push_back({&run, first, count, spans, pieces_});
        pieces_ += spans.end - spans.begin;
      }
    }
  }

  // Such a run's keys and values are stored by the thread that is about to read their page, as no other will.
  bool is_one_tile(const BatchPlan::Run& run) const { return run.tokens.size() * group_ <= kMaxQueries; }

  kernels::RotaryArgs rotary(const BatchPlan::Run& run, size_t position) const {
    const RotaryTable* table = rotary_table(run);
    if (!table) return {format_.head_size, 0};
    const size_t offset = position * table->pairs;
    return {format_.head_size, table->pairs, step_.interleaved, &table->cos[offset], &table->sin[offset]};
  }

  const float* head(const AttentionStep::Columns& columns, size_t row, size_t index) const {
    return frame_.row(columns.value, row) + columns.first + index * format_.head_size;
  }

  void store(const BatchPlan::Run& run, size_t token, size_t kv_head) const {
    const size_t position = run.past + token, row = run.first_row + token;
    std::byte* block = frame_.pool + run.blocks[position / kPageTokens] * frame_.block_bytes;
    float key[kMaxHeadSize];
    frame_.kernels.rotate(rotary(run, position), head(step_.key, row, kv_head), 1, key);
    frame_.kernels.store(format_, key, head(step_.value, row, kv_head), block + step_.cache.page_offset(kv_head),
                         position % kPageTokens);
  }

  void prepare(size_t row) const {
    const BatchPlan::Run& run = frame_.scratch.plan.run_of(row);
    const size_t token = row - run.first_row;
    const kernels::RotaryArgs angles = rotary(run, run.past + token);
    for (size_t kv_head = 0; kv_head < step_.cache.kv_heads; ++kv_head) {
      if (!is_one_tile(run)) store(run, token, kv_head);
      for (size_t i = 0; i < group_; ++i)
        frame_.kernels.rotate(angles, head(step_.query, row, kv_head * group_ + i), step_.scale,
                              query(kv_head, row) + i * format_.head_size);
    }
  }

  void attend(size_t kv_head, const Tile& tile, size_t span, float* partials) const {
    if (const BatchPlan::Run& run = *tile.run; is_one_tile(run)) {
      for (size_t token = 0; token < run.tokens.size(); ++token)
        if ((run.past + token) / kSpanTokens == span) store(run, token, kv_head);
    }
    kernels::AttendArgs args{format_,
                             frame_.pool + step_.cache.page_offset(kv_head),
                             frame_.block_bytes,
                             tile.run->blocks.data(),
                             step_.softcap,
                             query(kv_head, tile.run->first_row) + tile.first * format_.head_size,
                             tile.count};
    for (size_t i = 0; i < tile.count; ++i) args.visible[i] = visible(*tile.run, tile.first + i);
    args.cold = tile.first == 0;
    frame_.kernels.attend(args, span, partials);
  }

  void merge(const Tile& tile, const float* partials, float* totals) const {
    const size_t stride = format_.partial_floats();
    for (size_t i = 0; i < tile.count; ++i) frame_.kernels.merge(format_, partials + i * stride, totals + i * stride);
  }

  void finish(size_t kv_head, const Tile& tile, const float* totals) const {
    for (size_t i = 0; i < tile.count; ++i) {
      const size_t row = tile.run->first_row + (tile.first + i) / group_;
      const size_t head = kv_head * group_ + (tile.first + i) % group_;
      frame_.kernels.finish(format_, totals + i * format_.partial_floats(),
                            frame_.row(output_, row) + head * format_.head_size);
    }
  }

  void attend_whole(size_t kv_head, const Tile& tile) const {
    alignas(64) float totals[kMaxQueries * kMaxPartial], partials[kMaxQueries * kMaxPartial];
    attend(kv_head, tile, tile.spans.begin, totals);
    for (size_t span = tile.spans.begin + 1; span < tile.spans.end; ++span) {
      attend(kv_head, tile, span, partials);
      merge(tile, partials, totals);
    }
    finish(kv_head, tile, totals);
  }

  // `partials` is [kv_heads, pieces, tile_floats].
  void attend_by_span(float* partials) const {
    frame_.workers.for_each(step_.cache.kv_heads * pieces_, [&](size_t task) {
      const size_t piece = task % pieces_;
      const Tile& tile = *(std::ranges::upper_bound(tiles_, piece, {}, &Tile::first_piece) - 1);
      attend(task / pieces_, tile, tile.spans.begin + piece - tile.first_piece, partials + task * tile_floats());
    });
    for (size_t kv_head = 0; kv_head < step_.cache.kv_heads; ++kv_head) {
      for (const Tile& tile : tiles_) {
        float* totals = partials + (kv_head * pieces_ + tile.first_piece) * tile_floats();
        for (size_t i = 1; i < tile.spans.end - tile.spans.begin; ++i) merge(tile, totals + i * tile_floats(), totals);
        finish(kv_head, tile, totals);
      }
    }
  }

  const AttentionStep& step_;
  Frame& frame_;
  const Value& output_;
  const kernels::PageFormat format_;
  const size_t group_;  // Query heads per KV head.
  std::vector<Tile> tiles_;
  size_t pieces_ = 0;  // The spans of all tiles.
  float* queries_ = nullptr;
};

void expect_heads(const char* what, const AttentionStep::Columns& columns, size_t width) {
  if (columns.first > columns.value.width || width > columns.value.width - columns.first)
    throw ModelError("attention needs ", width, " columns of ", what, " from column ", columns.first, ", but has ",
                     columns.value.width);
}

}  // namespace

Value add_attention(Routine& routine, AttentionStep step) {
  const size_t size = step.cache.format.head_size, kv_heads = step.cache.kv_heads;
  expect_width("num_heads", step.heads);
  expect_width("kv_num_heads", kv_heads);
  if (step.heads % kv_heads) throw ModelError(step.heads, " heads cannot share ", kv_heads, " KV heads");
  if (size == 0 || size > kMaxHeadSize) throw ModelError("head size must be from 1 to ", kMaxHeadSize, ", not ", size);
  for (const auto& table : step.rotary)
    if (2 * table->pairs > size) throw ModelError("cannot rotate ", table->pairs, " pairs in a head of ", size);
  expect_heads("queries", step.query, step.heads * size);
  expect_heads("keys", step.key, kv_heads * size);
  expect_heads("values", step.value, kv_heads * size);
  return routine.add_paged_step(
      std::array{step.query.value, step.key.value, step.value.value}, step.heads * size, false,
      [step](Frame& frame, const Value& output) { AttentionPass(step, frame, output).run(); });
}

}  // namespace ortgen
