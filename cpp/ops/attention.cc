// Causal attention for a flat list of tokens from many sequences, over the paged cache.
#include "ops/expect.h"
#include "ops/operations.h"

namespace ortgen {
namespace {

using kernels::ceil_div;
using kernels::kMaxQueries;
using kernels::kPageTokens;
using kernels::kSpanTokens;

constexpr size_t kMaxHeadSize = 1024;  // Heads and partial results are kept on the stack.
constexpr size_t kMaxPartial = kMaxHeadSize + kernels::kPanel;

struct RotaryTable {
  size_t pairs;
  std::span<const float> cos, sin;  // [positions, pairs]
  size_t above_length;  // It serves sequences longer than this. LongRoPE has a table for short ones and one for long.

  size_t positions() const { return cos.size() / pairs; }
};

struct Attention {
  // Some columns of a value: queries, keys and values may be packed in one.
  struct Columns {
    Value value;
    size_t first;
  };
  Columns query, key, value;
  size_t heads;
  LayerCache cache;
  float scale;
  float softcap;                    // 0 for none.
  size_t window;                    // How many positions a token sees, itself included; 0 for all.
  std::vector<RotaryTable> rotary;  // The last that applies is used.
  bool interleaved;
};

// The queries that share a KV head are listed token by token, and cut into tiles. A tile reads the cache once.
struct Tile {
  const BatchPlan::Segment* segment;
  size_t first, count;   // In that list, for this segment.
  kernels::Range spans;  // Those that it can see.
  size_t first_piece;    // How many spans the tiles before it have.
};

class AttentionCall {
 public:
  AttentionCall(const Attention& op, Frame& frame, const Value& output)
      : op_(op), frame_(frame), output_(output), format_(op.cache.format), group_(op.heads / op.cache.kv_heads) {}

  void execute() {
    cut_tiles();
    const size_t kv_heads = op_.cache.kv_heads, rows = frame_.all_rows;
    // With few tiles, as in decoding, the spans are shared out instead.
    const bool by_span = pieces_ > tiles_.size() && tiles_.size() * kv_heads < 4 * frame_.workers.threads();
    const size_t query_floats = kernels::round_up(rows * output_.width, kernels::kPanel);
    queries_ =
        frame_.scratch.temporary.room_for<float>(query_floats + (by_span ? kv_heads * pieces_ * tile_floats() : 0));

    frame_.workers.for_each_row(rows, output_.width, [&](size_t row) { prepare(row); });
    if (by_span) return attend_by_span(queries_ + query_floats);
    frame_.workers.for_each(kv_heads * tiles_.size(),
                            [&](size_t task) { attend_whole(task / tiles_.size(), tiles_[task % tiles_.size()]); });
  }

 private:
  size_t tile_floats() const { return kMaxQueries * format_.partial_floats(); }

  kernels::Range visible(const BatchPlan::Segment& segment, size_t query) const {
    const size_t end = segment.past + query / group_ + 1;
    return {op_.window && end > op_.window ? end - op_.window : 0, end};
  }

  // queries_ is [kv_heads, rows, group, head_size].
  float* query(size_t kv_head, size_t row) const {
    return queries_ + (kv_head * frame_.all_rows + row) * group_ * format_.head_size;
  }

  const RotaryTable* rotary_table(const BatchPlan::Segment& segment) const {
    const RotaryTable* chosen = nullptr;
    for (const RotaryTable& table : op_.rotary)
      if (segment.past + segment.tokens.size() > table.above_length) chosen = &table;
    return chosen;
  }

  void cut_tiles() {
    for (const BatchPlan::Segment& segment : frame_.plan->segments()) {
      const size_t end = segment.past + segment.tokens.size(), queries = segment.tokens.size() * group_;
      if (const RotaryTable* table = rotary_table(segment); table && end > table->positions())
        throw ModelError(end, " tokens are more than the ", table->positions(), " in the rotary table");
      for (size_t first = 0; first < queries; first += kMaxQueries) {
        const size_t count = std::min(kMaxQueries, queries - first);
        const kernels::Range spans{visible(segment, first).begin / kSpanTokens,
                                   ceil_div(visible(segment, first + count - 1).end, kSpanTokens)};
        tiles_.push_back({&segment, first, count, spans, pieces_});
        pieces_ += spans.end - spans.begin;
      }
    }
  }

  // Such a segment's keys and values are stored by the thread that is about to read their page, as no other will.
  bool is_one_tile(const BatchPlan::Segment& segment) const { return segment.tokens.size() * group_ <= kMaxQueries; }

  kernels::RotaryArgs rotary(const BatchPlan::Segment& segment, size_t position) const {
    const RotaryTable* table = rotary_table(segment);
    if (!table) return {format_.head_size, 0};
    const size_t offset = position * table->pairs;
    return {format_.head_size, table->pairs, op_.interleaved, &table->cos[offset], &table->sin[offset]};
  }

  const float* head(const Attention::Columns& columns, size_t row, size_t index) const {
    return frame_.row(columns.value, row) + columns.first + index * format_.head_size;
  }

  void store(const BatchPlan::Segment& segment, size_t token, size_t kv_head) const {
    const size_t position = segment.past + token, row = segment.first_row + token;
    std::byte* block = frame_.plan->pages(op_.cache, segment).block_of(position);
    float key[kMaxHeadSize];
    frame_.kernels.rotate(rotary(segment, position), head(op_.key, row, kv_head), 1, key);
    frame_.kernels.store(format_, key, head(op_.value, row, kv_head), block + op_.cache.page_offset(kv_head),
                         position % kPageTokens);
  }

  void prepare(size_t row) const {
    const BatchPlan::Segment& segment = frame_.plan->segment_of(row);
    const size_t token = row - segment.first_row;
    const kernels::RotaryArgs angles = rotary(segment, segment.past + token);
    for (size_t kv_head = 0; kv_head < op_.cache.kv_heads; ++kv_head) {
      if (!is_one_tile(segment)) store(segment, token, kv_head);
      for (size_t i = 0; i < group_; ++i)
        frame_.kernels.rotate(angles, head(op_.query, row, kv_head * group_ + i), op_.scale,
                              query(kv_head, row) + i * format_.head_size);
    }
  }

  void attend(size_t kv_head, const Tile& tile, size_t span, float* partials) const {
    if (const BatchPlan::Segment& segment = *tile.segment; is_one_tile(segment)) {
      for (size_t token = 0; token < segment.tokens.size(); ++token)
        if ((segment.past + token) / kSpanTokens == span) store(segment, token, kv_head);
    }
    const LayerPages pages = frame_.plan->pages(op_.cache, *tile.segment);
    kernels::AttendArgs args{
        format_,           pages.pool + op_.cache.page_offset(kv_head),
        pages.block_bytes, pages.blocks,
        op_.softcap,       query(kv_head, tile.segment->first_row) + tile.first * format_.head_size,
        tile.count};
    for (size_t i = 0; i < tile.count; ++i) args.visible[i] = visible(*tile.segment, tile.first + i);
    args.prefetch = tile.first == 0;
    frame_.kernels.attend(args, span, partials);
  }

  void merge(const Tile& tile, const float* partials, float* totals) const {
    const size_t stride = format_.partial_floats();
    for (size_t i = 0; i < tile.count; ++i) frame_.kernels.merge(format_, partials + i * stride, totals + i * stride);
  }

  void finish(size_t kv_head, const Tile& tile, const float* totals) const {
    for (size_t i = 0; i < tile.count; ++i) {
      const size_t row = tile.segment->first_row + (tile.first + i) / group_;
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
    frame_.workers.for_each(op_.cache.kv_heads * pieces_, [&](size_t task) {
      const size_t piece = task % pieces_;
      const Tile& tile = *(std::ranges::upper_bound(tiles_, piece, {}, &Tile::first_piece) - 1);
      attend(task / pieces_, tile, tile.spans.begin + piece - tile.first_piece, partials + task * tile_floats());
    });
    for (size_t kv_head = 0; kv_head < op_.cache.kv_heads; ++kv_head) {
      for (const Tile& tile : tiles_) {
        float* totals = partials + (kv_head * pieces_ + tile.first_piece) * tile_floats();
        for (size_t i = 1; i < tile.spans.end - tile.spans.begin; ++i) merge(tile, totals + i * tile_floats(), totals);
        finish(kv_head, tile, totals);
      }
    }
  }

  const Attention& op_;
  Frame& frame_;
  const Value& output_;
  const kernels::PageFormat format_;
  const size_t group_;  // Query heads per KV head.
  std::vector<Tile> tiles_;
  size_t pieces_ = 0;  // The spans of all tiles.
  float* queries_ = nullptr;
};

RotaryTable load_rotary_table(const nlohmann::json& fields, size_t head_size, WeightLoader& weights) {
  const RotaryTable table{fields.at("pairs"), weights.floats(fields.at("cos")), weights.floats(fields.at("sin")),
                          fields.at("above_length")};
  expect_width("rotary pairs", table.pairs);
  expect_size("sines", table.sin.size(), table.cos.size());
  if (2 * table.pairs > head_size) throw ModelError("cannot rotate ", table.pairs, " pairs in a head of ", head_size);
  return table;
}

}  // namespace

Operation build_attention(const OperationSpec& spec) {
  const nlohmann::json& fields = spec.fields;
  const size_t heads = fields.at("heads"), kv_heads = fields.at("kv_heads");
  expect_width("num_heads", heads);
  expect_width("kv_num_heads", kv_heads);
  if (heads % kv_heads) throw ModelError(heads, " heads cannot share ", kv_heads, " KV heads");
  const size_t size = spec.width / heads;
  if (size == 0 || size > kMaxHeadSize) throw ModelError("head size must be from 1 to ", kMaxHeadSize, ", not ", size);
  expect_size("columns in attention's output", spec.width, heads * size);

  const auto columns = [&](size_t index, const char* what, size_t count) {
    const Attention::Columns found{spec.reads.at(index), fields.at("starts").at(index)};
    expect_columns(what, found.first, count * size, found.value.width);
    return found;
  };
  Attention op{.query = columns(0, "queries", heads),
               .key = columns(1, "keys", kv_heads),
               .value = columns(2, "values", kv_heads),
               .heads = heads,
               .cache = spec.cache.add_layer(kv_heads, {size, fields.at("half_cache")}, fields.at("window")),
               .scale = fields.at("scale"),
               .softcap = fields.at("softcap"),
               .window = fields.at("window"),
               .interleaved = fields.at("interleaved")};
  for (const nlohmann::json& table : fields.at("rotary"))
    op.rotary.push_back(load_rotary_table(table, size, spec.weights));
  return [op = std::move(op)](Frame& frame, const Value& output) { AttentionCall(op, frame, output).execute(); };
}

}  // namespace ortgen
