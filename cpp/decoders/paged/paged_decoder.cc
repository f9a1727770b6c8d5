#include "decoders/paged/paged_decoder.h"

#include <map>

#include "decoders/paged/block_pool.h"
#include "kernels/kernels.h"
#include "model/graph_call.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

struct PagedCache {
  const std::unique_ptr<PagedBackend> backend;
  const CacheCosts costs = backend->costs();
  BlockPool pool{*backend};
  std::mutex backend_mutex;

  size_t blocks_for(size_t tokens) const { return kernels::ceil_div(tokens, costs.block_size); }
};

struct PagedSequence final : Sequence {
  PagedSequence(PagedCache& owner, SharedConditioning conditioning) : Sequence(std::move(conditioning)), cache(owner) {}
  ~PagedSequence() override { cache.pool.release(blocks); }

  size_t length() const override { return tokens; }

  std::unique_ptr<Sequence> fork() override {
    auto child = std::make_unique<PagedSequence>(cache, conditioning());
    child->blocks = blocks;
    child->tokens = tokens;
    cache.pool.retain(blocks);
    return child;
  }

  size_t truncate(size_t length) override {
    tokens = std::min(tokens, length);
    const size_t kept = cache.blocks_for(tokens);
    cache.pool.release(std::span(blocks).subspan(kept));
    blocks.resize(kept);
    return tokens;
  }

  HostTensor read_cache(size_t layer, CachePart part) const override {
    std::scoped_lock lock(cache.backend_mutex);
    return cache.backend->read(layer, part, blocks, tokens);
  }

  PagedCache& cache;
  std::vector<int32_t> blocks;
  size_t tokens = 0;
};

PagedSequence& paged(const Feed& feed) { return static_cast<PagedSequence&>(*feed.sequence); }

class PagedDecoder final : public Decoder {
 public:
  PagedDecoder(std::unique_ptr<PagedBackend> backend, size_t vocab_size)
      : cache_{std::move(backend)}, vocab_size_(vocab_size) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<PagedSequence>(cache_, std::move(conditioning));
  }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    if (feeds.empty()) return {};
    try {
      std::scoped_lock lock(cache_.backend_mutex);
      unshare_last_blocks(feeds);
      Logits logits = cache_.backend->run(feeds, extend_tables(feeds), context);
      log_logits(logits.values, vocab_size_);
      for (const Feed& feed : feeds) paged(feed).tokens += feed.tokens.size();
      return logits;
    } catch (...) {
      for (const Feed& feed : feeds) feed.sequence->truncate(feed.sequence->length());
      throw;
    }
  }

  CacheCosts cache_costs() const override { return cache_.costs; }

  size_t cache_bytes_in_use() const override {
    return cache_.pool.blocks_in_use() * cache_.costs.block_size * cache_.costs.bytes_per_token;
  }

  void expect_tokens(size_t tokens) override {
    if (!cache_.backend->grows_slowly()) return;
    try {
      std::scoped_lock lock(cache_.backend_mutex);
      cache_.pool.grow_to(cache_.blocks_for(tokens));
    } catch (const std::exception& error) {
      log(LogOption::kWarning, concat("the device has no room for a cache of ", tokens * cache_.costs.bytes_per_token,
                                      " bytes, so requests may fail: lower kv_cache_bytes (", error.what(), ")"));
    }
  }

 private:
  // A sequence that is about to write into a shared block gets a copy of it.
  void unshare_last_blocks(std::span<const Feed> feeds) {
    std::vector<PagedSequence*> writers;
    std::map<int32_t, size_t> leaving;
    for (const Feed& feed : feeds) {
      PagedSequence& sequence = paged(feed);
      if (sequence.tokens % cache_.costs.block_size == 0) continue;
      const int32_t last = sequence.blocks.back();
      if (const size_t holders = cache_.pool.references(last); holders == 1 || holders <= leaving[last] + 1) continue;
      ++leaving[last];
      writers.push_back(&sequence);
    }
    if (writers.empty()) return;
    PagedSequence others(cache_, nullptr);  // Frees the copies if this fails, and else the originals.
    others.blocks = cache_.pool.allocate(writers.size());
    std::vector<BlockCopy> copies;
    for (size_t i = 0; i < writers.size(); ++i) {
      copies.push_back({writers[i]->blocks.back(), others.blocks[i], writers[i]->tokens % cache_.costs.block_size});
    }
    cache_.backend->copy(copies);
    for (size_t i = 0; i < writers.size(); ++i) std::swap(writers[i]->blocks.back(), others.blocks[i]);
  }

  // All at once, so that the pool grows at most once.
  std::vector<BlockTable> extend_tables(std::span<const Feed> feeds) {
    const auto needed = [&](const Feed& feed) { return cache_.blocks_for(paged(feed).tokens + feed.tokens.size()); };
    size_t missing = 0;
    for (const Feed& feed : feeds) {
      paged(feed).blocks.reserve(needed(feed));
      missing += needed(feed) - paged(feed).blocks.size();
    }
    std::vector<BlockTable> tables;
    tables.reserve(feeds.size());
    const std::vector<int32_t> fresh = cache_.pool.allocate(missing);
    auto next = fresh.begin();
    for (const Feed& feed : feeds) {
      std::vector<int32_t>& blocks = paged(feed).blocks;
      while (blocks.size() < needed(feed)) blocks.push_back(*next++);
      tables.push_back(blocks);
    }
    return tables;
  }

  PagedCache cache_;
  const size_t vocab_size_;
};

}  // namespace

std::unique_ptr<Decoder> make_paged_decoder(std::unique_ptr<PagedBackend> backend, size_t vocab_size) {
  return std::make_unique<PagedDecoder>(std::move(backend), vocab_size);
}

}  // namespace ortgen
