#include "decoders/paged/host_backend.h"

#include <cstring>

#include "kernels/half.h"
#include "model/conditioning.h"
#include "model/embedder.h"
#include "model/graph_call.h"
#include "model/model.h"
#include "model/run_context.h"
#include "ops/batch_plan.h"
#include "ops/mapped_memory.h"
#include "ops/segment_state.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

using kernels::kPageTokens;

// Attention reads one head's page from block after block. If blocks were a multiple of a large power of two apart,
// those pages would all compete for the same few sets of the CPU's caches. This pads a block, by a 32nd at most, so
// that they fall in the sets as if they lay side by side.
size_t padded_block_bytes(size_t block_bytes, size_t page_bytes) {
  constexpr size_t kCacheWayBytes = size_t{128} << 10;
  for (size_t period = kCacheWayBytes; period > page_bytes; period /= 2) {
    if (const size_t padding = (page_bytes - block_bytes) % period; padding <= block_bytes / 32)
      return block_bytes + padding;
  }
  return block_bytes;
}

PagedLayout layout_of(const CacheLayout& cache) {
  PagedLayout layout{kPageTokens, kHostPassTokens, cache.groups, cache.state_bytes, cache.record_bytes};
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    const size_t page_bytes = std::ranges::find(cache.layers, group, &LayerCache::group)->format.bytes();
    layout.groups[group].block_bytes = padded_block_bytes(cache.groups[group].block_bytes, page_bytes);
  }
  return layout;
}

class HostBackend final : public PagedBackend {
 public:
  explicit HostBackend(const Model& model)
      : session_(model.session()),
        program_(*model.main_graph().program()),
        spec_(model.spec()),
        embedder_(model.embedder()) {}

  PagedLayout layout() const override { return layout_; }
  bool grows_slowly() const override { return false; }

  void grow(size_t pool, size_t blocks) override { pools_[pool].grow_to(blocks * layout_.block_bytes(pool)); }

  void discard(size_t pool, size_t first, size_t count) noexcept override {
    pools_[pool].discard(first * layout_.block_bytes(pool), count * layout_.block_bytes(pool));
  }
  void discard_scratch() override { program_.release_scratch(); }

  void copy(size_t pool, std::span<const BlockCopy> copies) override {
    for (const BlockCopy& copy : copies)
      std::memcpy(block(pool, copy.to), block(pool, copy.from), layout_.block_bytes(pool));
  }

  HostTensor read(size_t layer, CachePart part, std::span<const BlockTable> tables, size_t length) override {
    const auto& layers = program_.cache().layers;
    if (layer >= layers.size()) throw ArgumentError("there is no layer ", layer, " among ", layers.size());
    const LayerCache& cache = layers[layer];
    const size_t size = cache.format.head_size;
    HostTensor tensor = HostTensor::zeros(cache.format.integer() ? ElementType::kFloat16 : ElementType::kFloat32,
                                          shape_of(cache.kv_heads, length, size));
    std::vector<float> row(size);
    std::byte* next = tensor.bytes.data();
    for (size_t head = 0; head < cache.kv_heads; ++head) {
      for (size_t position = 0; position < length; ++position, next += size * element_size(tensor.type)) {
        const int32_t index = tables[cache.group][position / kPageTokens];
        if (index == kNoBlock) continue;
        const std::byte* page = block(cache.group, index) + cache.page_offset(head);
        (part == CachePart::kKeys ? kernels::read_key : kernels::read_value)(cache.format, page, position % kPageTokens,
                                                                             row.data());
        if (cache.format.integer())
          std::ranges::transform(row, reinterpret_cast<kernels::Half*>(next), kernels::to_half);
        else
          std::ranges::copy(row, reinterpret_cast<float*>(next));
      }
    }
    return tensor;
  }

  Logits run(std::span<const Feed> feeds, std::span<const FeedBlocks> blocks, RunContext& context) override {
    std::vector<PoolView> pools;
    for (size_t group = 0; group < layout_.groups.size(); ++group)
      pools.push_back({pools_[group].data(), layout_.block_bytes(group)});
    BatchPlan plan(pools);
    std::vector<SegmentState> states;
    states.reserve(layout_.state_bytes > 0 ? feeds.size() : 0);
    std::vector<int64_t> ids, positions;
    for (size_t row = 0; row < feeds.size(); ++row) {
      const Feed& feed = feeds[row];
      const size_t past = feed.sequence->length();
      const SharedConditioning& conditioning = feed.sequence->conditioning();
      plan.add({.rows = feed.tokens.size(),
                .logit_rows = feed.logit_rows,
                .past = past,
                .tokens = feed.tokens,
                .tables = blocks[row].tables,
                .state = layout_.state_bytes > 0 ? &states.emplace_back(addresses(blocks[row].state)) : nullptr,
                .conditioning = conditioning ? &conditioning->for_operations() : nullptr,
                .cross_weights = context.cross_weights()});
      ids.insert(ids.end(), feed.tokens.begin(), feed.tokens.end());
      for (size_t i = 0; i < feed.tokens.size(); ++i) positions.push_back(static_cast<int64_t>(past + i));
    }
    RoamingArray<float> logits(plan.logit_rows() * spec_.vocab_size);

    GraphCall call(session_, context);
    // These two are inputs only where ONNX Runtime looks up an embedding.
    if (session_.find_input(spec_.names.input_ids))
      call.input(spec_.names.input_ids, view(ids.data(), ElementType::kInt64, {1, ids.size()}));
    if (session_.find_input(spec_.names.position_ids))
      call.input(spec_.names.position_ids, view(positions.data(), ElementType::kInt64, {1, ids.size()}));
    std::vector<float> embeddings = embed(feeds);
    if (embedder_) {
      call.input(spec_.names.inputs_embeds,
                 view(embeddings.data(), ElementType::kFloat32, {1, ids.size(), embedder_->width()}));
    }
    call.output(spec_.names.logits,
                view(logits.host().data(), ElementType::kFloat32, {1, plan.logit_rows(), spec_.vocab_size}));
    program_.run(plan, [&] { call.run(); });
    return logits;
  }

 private:
  std::byte* block(size_t pool, int32_t index) const { return pools_[pool].data() + index * layout_.block_bytes(pool); }

  // Empty if the graph takes tokens.
  std::vector<float> embed(std::span<const Feed> feeds) const {
    if (!embedder_) return {};
    std::vector<InputRow> rows;
    for (const Feed& feed : feeds) {
      const Sequence& sequence = *feed.sequence;
      rows.push_back(
          {.tokens = feed.tokens, .position = sequence.length(), .spans = &spans_of(sequence.conditioning().get())});
    }
    return embedder_->embed(rows);
  }

  SegmentState addresses(const StateBlocks& blocks) const {
    SegmentState state;
    if (blocks.start != kNoBlock) state.start = block(layout_.state_pool(), blocks.start);
    for (const int32_t index : blocks.journal) state.journal.push_back(block(layout_.record_pool(), index));
    for (const auto [rows, index] : blocks.stops) state.stops.push_back({rows, block(layout_.state_pool(), index)});
    for (const int32_t index : blocks.records) state.records.push_back(block(layout_.record_pool(), index));
    return state;
  }

  Ort::Value view(void* data, ElementType type, std::initializer_list<size_t> shape) const {
    return tensor_view(*session_.device(), {data, type}, Shape(shape.begin(), shape.end()));
  }

  Session& session_;
  const TunedProgram& program_;
  const ModelSpec& spec_;
  const Embedder* const embedder_;
  const PagedLayout layout_ = layout_of(program_.cache());
  std::vector<MappedMemory> pools_ = std::vector<MappedMemory>(layout_.pools());
};

}  // namespace

std::unique_ptr<PagedBackend> make_host_backend(const Model& model) { return std::make_unique<HostBackend>(model); }

}  // namespace ortgen
