#include "decoders/paged/host_backend.h"

#include <cstring>

#include "kernels/half.h"
#include "model/conditioning.h"
#include "model/graph_call.h"
#include "ops/batch_plan.h"
#include "ops/mapped_memory.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

using kernels::kPageTokens;

// An idle pool larger than this goes back to the operating system.
constexpr size_t kIdleBytes = size_t{32} << 20;

class HostBackend final : public PagedBackend {
 public:
  HostBackend(Session& session, const TunedProgram& program, const ModelSpec& spec)
      : session_(session), program_(program), spec_(spec) {
    for (const CacheGroup& group : program.cache().groups) {
      group_offsets_.push_back(block_bytes_);
      block_bytes_ += group.block_bytes;
    }
  }

  CacheCosts costs() const override { return {block_bytes_ / kPageTokens, kPageTokens}; }
  bool grows_slowly() const override { return false; }

  void grow(size_t blocks) override { memory_.grow_to(blocks * block_bytes_); }

  bool release() noexcept override {
    if (memory_.size() <= kIdleBytes) return false;
    memory_.release();
    return true;
  }

  void copy(std::span<const BlockCopy> copies) override {
    for (const BlockCopy& copy : copies) std::memcpy(block(copy.to), block(copy.from), block_bytes_);
  }

  HostTensor read(size_t layer, CachePart part, BlockTable blocks, size_t length) override {
    const auto& layers = program_.cache().layers;
    if (layer >= layers.size()) throw ArgumentError("there is no layer ", layer, " among ", layers.size());
    const LayerCache& cache = layers[layer];
    const size_t size = cache.format.head_size;
    HostTensor tensor = HostTensor::zeros(
        cache.format.integer() ? ElementType::kFloat16 : ElementType::kFloat32,
        {static_cast<int64_t>(cache.kv_heads), static_cast<int64_t>(length), static_cast<int64_t>(size)});
    std::vector<float> row(size);
    std::byte* next = tensor.bytes.data();
    for (size_t head = 0; head < cache.kv_heads; ++head) {
      for (size_t position = 0; position < length; ++position) {
        const std::byte* page =
            block(blocks[position / kPageTokens]) + group_offsets_[cache.group] + cache.page_offset(head);
        (part == CachePart::kKeys ? kernels::read_key : kernels::read_value)(cache.format, page, position % kPageTokens,
                                                                             row.data());
        if (cache.format.integer())
          std::ranges::transform(row, reinterpret_cast<kernels::Half*>(next), kernels::to_half);
        else
          std::ranges::copy(row, reinterpret_cast<float*>(next));
        next += size * element_size(tensor.type);
      }
    }
    return tensor;
  }

  Logits run(std::span<const Feed> feeds, std::span<const BlockTable> tables, RunContext& context) override {
    std::vector<PoolView> pools;
    for (const size_t offset : group_offsets_) pools.push_back({memory_.data() + offset, block_bytes_});
    BatchPlan plan(pools);
    std::vector<std::vector<BlockTable>> by_group;
    std::vector<int64_t> ids, positions;
    for (size_t row = 0; row < feeds.size(); ++row) {
      const Feed& feed = feeds[row];
      const size_t past = feed.sequence->length();
      const SharedConditioning& conditioning = feed.sequence->conditioning();
      plan.add({.rows = feed.tokens.size(),
                .logit_rows = feed.logit_rows,
                .past = past,
                .tokens = feed.tokens,
                .tables = by_group.emplace_back(pools.size(), tables[row]),
                .conditioning = conditioning ? &conditioning->for_operations() : nullptr});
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
    call.output(spec_.names.logits,
                view(logits.host().data(), ElementType::kFloat32, {1, plan.logit_rows(), spec_.vocab_size}));
    program_.run(plan, [&] { call.run(); });
    return logits;
  }

 private:
  std::byte* block(int32_t index) const { return memory_.data() + index * block_bytes_; }

  Ort::Value view(void* data, ElementType type, std::initializer_list<size_t> shape) const {
    return tensor_view(*session_.device(), {data, type}, Shape(shape.begin(), shape.end()));
  }

  Session& session_;
  const TunedProgram& program_;
  const ModelSpec& spec_;
  MappedMemory memory_;
  std::vector<size_t> group_offsets_;
  size_t block_bytes_ = 0;
};

}  // namespace

std::unique_ptr<PagedBackend> make_host_backend(Session& session, const TunedProgram& program, const ModelSpec& spec) {
  return std::make_unique<HostBackend>(session, program, spec);
}

}  // namespace ortgen
