#include "decoders/paged/paged_decoder.h"

#include <cstring>

#include "decoders/paged/block_pool.h"
#include "model/graph_call.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

using kernels::ceil_div;
using kernels::kPageTokens;

struct PagedCache {
  const TunedProgram& program;
  BlockPool pool{program.block_bytes()};
  std::mutex memory_mutex;  // Held while the pool's memory is used or may grow.
};

class PagedSequence final : public Sequence {
 public:
  PagedSequence(PagedCache& cache, SharedConditioning conditioning)
      : Sequence(std::move(conditioning)), cache_(cache) {}
  ~PagedSequence() override { cache_.pool.release(blocks_); }

  size_t length() const override { return length_; }

  std::unique_ptr<Sequence> fork() override {
    auto child = std::make_unique<PagedSequence>(cache_, conditioning());
    child->blocks_ = blocks_;
    child->length_ = length_;
    cache_.pool.retain(blocks_);
    return child;
  }

  size_t truncate(size_t length) override {
    length_ = std::min(length_, length);
    const size_t kept = ceil_div(length_, kPageTokens);
    cache_.pool.release(std::span(blocks_).subspan(kept));
    blocks_.resize(kept);
    return length_;
  }

  HostTensor read_cache(size_t layer, CachePart part) const override;

  // Returns the block table, with blocks of its own for the next `count` positions.
  std::span<const int32_t> reserve(size_t count) {
    BlockPool& pool = cache_.pool;
    if (length_ % kPageTokens && pool.is_shared(blocks_.back())) {
      const int32_t copy = pool.allocate();
      std::memcpy(pool.block(copy), pool.block(blocks_.back()), pool.block_bytes());
      pool.release(std::span(blocks_).last(1));
      blocks_.back() = copy;
    }
    const size_t needed = ceil_div(length_ + count, kPageTokens);
    blocks_.reserve(needed);
    while (blocks_.size() < needed) blocks_.push_back(pool.allocate());
    return blocks_;
  }

  void advance(size_t count) { length_ += count; }

 private:
  PagedCache& cache_;
  std::vector<int32_t> blocks_;
  size_t length_ = 0;
};

HostTensor PagedSequence::read_cache(size_t layer, CachePart part) const {
  const auto& layers = cache_.program.layer_caches();
  if (layer >= layers.size()) throw ArgumentError("there is no layer ", layer, " among ", layers.size());
  const LayerCache& cache = layers[layer];
  const size_t size = cache.format.head_size;
  HostTensor tensor = HostTensor::zeros(
      cache.format.half ? ElementType::kFloat16 : ElementType::kFloat32,
      {static_cast<int64_t>(cache.kv_heads), static_cast<int64_t>(length_), static_cast<int64_t>(size)});
  const size_t bytes = element_size(tensor.type);
  std::byte* next = tensor.bytes.data();

  std::scoped_lock lock(cache_.memory_mutex);
  for (size_t head = 0; head < cache.kv_heads; ++head) {
    for (size_t position = 0; position < length_; ++position) {
      const std::byte* page = cache_.pool.block(blocks_[position / kPageTokens]) + cache.page_offset(head);
      const size_t slot = position % kPageTokens;
      for (size_t i = 0; i < size; ++i, next += bytes) {
        const size_t index = part == CachePart::kKeys ? i * kPageTokens + slot
                                                      : size * kPageTokens + slot * cache.format.value_stride() + i;
        std::memcpy(next, page + index * bytes, bytes);
      }
    }
  }
  return tensor;
}

PagedSequence& paged(const Feed& feed) { return static_cast<PagedSequence&>(*feed.sequence); }

class PagedDecoder final : public Decoder {
 public:
  PagedDecoder(Session& session, const TunedProgram& program, const ModelSpec& spec)
      : session_(session), spec_(spec), cache_{program} {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<PagedSequence>(cache_, std::move(conditioning));
  }

  RoamingArray<float> forward(std::span<const Feed> feeds, RunContext& context) override {
    if (feeds.empty()) return {};
    try {
      std::scoped_lock lock(cache_.memory_mutex);
      return run(feeds, context);
    } catch (...) {
      for (const Feed& feed : feeds) feed.sequence->truncate(feed.sequence->length());
      throw;
    }
  }

  CacheCosts cache_costs() const override { return {cache_.pool.block_bytes() / kPageTokens, kPageTokens}; }
  size_t cache_bytes_in_use() const override { return cache_.pool.blocks_in_use() * cache_.pool.block_bytes(); }

 private:
  RoamingArray<float> run(std::span<const Feed> feeds, RunContext& context) {
    std::vector<int32_t> plan;
    std::vector<int64_t> ids, positions;
    size_t logit_rows = 0;
    for (const Feed& feed : feeds) {
      const size_t past = feed.sequence->length();
      BatchPlan::append({past, feed.logit_rows, feed.tokens, paged(feed).reserve(feed.tokens.size())}, plan);
      ids.insert(ids.end(), feed.tokens.begin(), feed.tokens.end());
      for (size_t i = 0; i < feed.tokens.size(); ++i) positions.push_back(static_cast<int64_t>(past + i));
      logit_rows += feed.logit_rows;
    }
    RoamingArray<float> logits(logit_rows * spec_.vocab_size);
    const BlockPool& pool = cache_.pool;

    GraphCall call(session_, context);
    call.input(plan_name_, view(plan.data(), ElementType::kInt32, {plan.size()}));
    call.input(pool_name_, view(pool.block(0), ElementType::kUint8, {pool.capacity(), pool.block_bytes()}));
    // These two are inputs only where ONNX Runtime looks up an embedding.
    if (session_.find_input(spec_.names.input_ids))
      call.input(spec_.names.input_ids, view(ids.data(), ElementType::kInt64, {1, ids.size()}));
    if (session_.find_input(spec_.names.position_ids))
      call.input(spec_.names.position_ids, view(positions.data(), ElementType::kInt64, {1, ids.size()}));
    call.output(spec_.names.logits,
                view(logits.host().data(), ElementType::kFloat32, {1, logit_rows, spec_.vocab_size}));
    call.run();
    log_logits(logits, spec_.vocab_size);

    for (const Feed& feed : feeds) paged(feed).advance(feed.tokens.size());
    return logits;
  }

  Ort::Value view(void* data, ElementType type, std::initializer_list<size_t> shape) const {
    return tensor_view(*session_.device(), {data, type}, Shape(shape.begin(), shape.end()));
  }

  Session& session_;
  const ModelSpec& spec_;
  const std::string plan_name_ = kPlanInput, pool_name_ = kPoolInput;
  PagedCache cache_;
};

}  // namespace

std::unique_ptr<Decoder> make_paged_decoder(Session& session, const TunedProgram& program, const ModelSpec& spec) {
  return std::make_unique<PagedDecoder>(session, program, spec);
}

}  // namespace ortgen
