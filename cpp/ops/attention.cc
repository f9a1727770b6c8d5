// Self-attention for a flat list of rows from many sequences: causal, over the paged cache, or else within each
// segment.
#include <list>
#include <numeric>

#include "ops/attend.h"
#include "ops/expect.h"
#include "ops/operations.h"
#include "ops/rotation.h"
#include "ops/segment_conditioning.h"

namespace ortgen {
namespace {

struct Attention {
  // Some columns of a value: queries, keys and values may be packed in one.
  struct Columns {
    Value value;
    size_t first;
  };
  // LongRoPE has a table for short sequences and one for long.
  struct Rotary {
    RotaryTable table;
    size_t above_length;
  };

  AttentionForm form;
  std::vector<Columns> reads;  // Queries, keys and values; only queries if another layer fills the cache.
  std::vector<Rotary> rotary;  // The last that applies is used.

  void operator()(Frame& frame, const Value& output) const {
    std::vector<RowRun> runs;
    std::list<SegmentAngles> angles;
    runs.reserve(frame.plan->segments().size());
    for (size_t first_row = 0; const BatchPlan::Segment& segment : frame.plan->segments()) {
      const size_t rows = output.selected ? segment.logit_rows : segment.rows;
      const size_t length = form.causal ? segment.past + segment.rows : segment.rows;
      const LayerPages pages = form.causal ? frame.plan->pages(form.cache, segment) : LayerPages{};
      if (!rows) continue;
      const RotaryTable* table = rotary_table(length);
      if (table && SegmentAngles::are_needed(segment)) table = &angles.emplace_back(*table, segment).table();
      const Spans* spans = segment.conditioning ? &segment.conditioning->spans : nullptr;
      runs.push_back({std::exchange(first_row, first_row + rows), rows, length, pages, table, spans});
    }
    if (runs.empty()) return;
    const std::vector<int32_t> blocks = form.causal ? std::vector<int32_t>() : lend_pages(frame, runs);
    const auto heads = [&](size_t index) {
      if (index >= reads.size()) return HeadRows{};
      return HeadRows{frame.row(reads[index].value) + reads[index].first, reads[index].value.width};
    };
    attend_rows(frame, form, runs, heads(0), frame.row(output), heads(1), heads(2));
  }

  const RotaryTable* rotary_table(size_t length) const {
    const RotaryTable* chosen = nullptr;
    for (const Rotary& candidate : rotary)
      if (length > candidate.above_length) chosen = &candidate.table;
    if (chosen) expect_positions(*chosen, length);
    return chosen;
  }

  // Gives each run pages in scratch memory, and returns the block table that they point into.
  std::vector<int32_t> lend_pages(Frame& frame, std::span<RowRun> runs) const {
    const auto blocks_of = [](const RowRun& run) { return kernels::ceil_div(run.length, kernels::kPageTokens); };
    std::vector<int32_t> blocks(std::transform_reduce(runs.begin(), runs.end(), size_t{0}, std::plus(), blocks_of));
    std::iota(blocks.begin(), blocks.end(), 0);
    const size_t block_bytes = form.cache.page_offset(form.cache.kv_heads);
    std::byte* pool = frame.scratch.pages.room_for<std::byte>(blocks.size() * block_bytes);
    for (const int32_t* next = blocks.data(); RowRun& run : runs) {
      run.pages = {pool, block_bytes, next};
      next += blocks_of(run);
    }
    return blocks;
  }
};

LayerCache cache_for(const OperationSpec& spec, size_t kv_heads, size_t head_size) {
  const kernels::PageFormat format{head_size, spec.fields.at("cache_bits")};
  const size_t window = spec.fields.at("window");
  if (!spec.fields.at("causal")) return {.kv_heads = kv_heads, .format = format};
  const nlohmann::json& owner = spec.fields.at("cache_of");
  if (owner.is_null()) return spec.cache.add_layer(kv_heads, format, window);
  const auto& layers = spec.cache.layers;
  if (owner >= layers.size()) throw ModelError("a layer shares the cache of one that does not come before it");
  const LayerCache& shared = layers[owner.get<size_t>()];
  expect_size("KV heads in a shared cache", shared.kv_heads, kv_heads);
  expect_size("values in a shared cache's heads", shared.format.head_size, head_size);
  expect_size("positions in a shared cache's window", spec.cache.groups[shared.group].window, window);
  return shared;
}

}  // namespace

size_t attention_head_size(size_t width, size_t heads) {
  expect_width("num_heads", heads);
  const size_t size = width / heads;
  if (size == 0 || size > kernels::kMaxHeadSize)
    throw ModelError("head size must be from 1 to ", kernels::kMaxHeadSize, ", not ", size);
  expect_size("columns in attention's output", width, heads * size);
  return size;
}

Operation build_attention(const OperationSpec& spec) {
  const nlohmann::json& fields = spec.fields;
  const size_t heads = fields.at("heads"), kv_heads = fields.at("kv_heads");
  const size_t size = attention_head_size(spec.width, heads);
  expect_width("kv_num_heads", kv_heads);
  if (heads % kv_heads) throw ModelError(heads, " heads cannot share ", kv_heads, " KV heads");

  Attention op{{.cache = cache_for(spec, kv_heads, size),
                .heads = heads,
                .scale = fields.at("scale"),
                .causal = fields.at("causal"),
                .softcap = fields.at("softcap"),
                .window = fields.at("window"),
                .sinks = spec.weights.floats(fields.at("sinks"))}};
  if (const nlohmann::json& ahead = fields.at("lookahead"); !ahead.is_null()) op.form.lookahead = ahead.get<size_t>();
  if (op.form.sinks.data()) expect_size("attention sinks", op.form.sinks.size(), heads);
  if (const std::span<const float> table = spec.weights.floats(fields.at("relative_bias")); table.data()) {
    expect_size("numbers in a relative position bias", table.size(), heads * (table.size() / heads | 1));
    op.form.bias.emplace(table, heads);
  }
  const bool shares = op.form.causal && !fields.at("cache_of").is_null();
  if (spec.reads.at(0).selected && !shares) throw ModelError("Attention needs every token's row");
  const char* const names[] = {"queries", "keys", "values"};
  for (size_t i = 0; i < (shares ? 1 : 3); ++i) {
    const Attention::Columns& columns =
        op.reads.emplace_back(Attention::Columns{spec.reads.at(i), fields.at("starts").at(i)});
    expect_columns(names[i], columns.first, (i == 0 ? heads : kv_heads) * size, columns.value.width);
  }
  for (const nlohmann::json& table : fields.at("rotary"))
    op.rotary.push_back(
        {load_rotary_table(table, fields.at("interleaved"), size, spec.weights), table.at("above_length")});
  return op;
}

}  // namespace ortgen
