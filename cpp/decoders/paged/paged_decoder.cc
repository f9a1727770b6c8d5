#include "decoders/paged/paged_decoder.h"

#include <map>

#include "decoders/paged/paged_sequence.h"
#include "model/graph_call.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

PagedSequence& paged(const Feed& feed) { return static_cast<PagedSequence&>(*feed.sequence); }

class PagedDecoder final : public Decoder {
 public:
  PagedDecoder(std::unique_ptr<PagedBackend> backend, size_t vocab_size)
      : cache_(std::move(backend)), vocab_size_(vocab_size) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<PagedSequence>(cache_, std::move(conditioning));
  }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    if (feeds.empty()) return {};
    try {
      std::scoped_lock lock(cache_.backend_mutex);
      for (size_t group = 0; group < cache_.layout.groups.size(); ++group) {
        unshare_last_blocks(feeds, group);
        extend_tables(feeds, group);
      }
      std::vector<StateWrites> writes(feeds.size());
      std::vector<FeedBlocks> blocks;
      for (size_t i = 0; i < feeds.size(); ++i)
        blocks.push_back(paged(feeds[i]).prepare(feeds[i].tokens.size(), writes[i]));
      Logits logits = cache_.backend->run(feeds, blocks, context);
      log_logits(logits.values, vocab_size_);
      for (size_t i = 0; i < feeds.size(); ++i) paged(feeds[i]).advance(feeds[i].tokens.size(), std::move(writes[i]));
      return logits;
    } catch (...) {
      for (const Feed& feed : feeds) feed.sequence->truncate(feed.sequence->length());
      throw;
    }
  }

  CacheCosts cache_costs() const override { return costs_; }

  size_t cache_bytes_in_use() const override {
    size_t bytes = 0;
    for (const BlockPool& pool : cache_.pools) bytes += pool.bytes_in_use();
    return bytes;
  }

  void expect_tokens(size_t tokens) override {
    if (!cache_.backend->grows_slowly()) return;
    try {
      std::scoped_lock lock(cache_.backend_mutex);
      cache_.pools.front().grow_to(cache_.blocks_for(tokens));
    } catch (const std::exception& error) {
      log(LogOption::kWarning, concat("the device has no room for a cache of ", tokens * costs_.bytes_per_token,
                                      " bytes, so requests may fail: lower kv_cache_bytes (", error.what(), ")"));
    }
  }

  void release_spare_memory() override {
    const std::unique_lock lock(cache_.backend_mutex, std::try_to_lock);
    if (!lock) return;  // Someone else is using the model.
    cache_.trim();
    cache_.backend->discard_scratch();
  }

 private:
  // A sequence that is about to write into a shared block gets a copy of it.
  void unshare_last_blocks(std::span<const Feed> feeds, size_t group) {
    BlockPool& pool = cache_.pools[group];
    const size_t block_tokens = cache_.layout.block_tokens;
    std::vector<PagedSequence*> writers;
    std::map<int32_t, size_t> leaving;
    for (const Feed& feed : feeds) {
      PagedSequence& sequence = paged(feed);
      if (sequence.length() % block_tokens == 0) continue;
      const int32_t last = sequence.table(group).back();
      if (const size_t holders = pool.references(last); holders == 1 || holders <= leaving[last] + 1) continue;
      ++leaving[last];
      writers.push_back(&sequence);
    }
    if (writers.empty()) return;
    PagedSequence holder(cache_, nullptr);  // Frees the copies if this fails, and else the originals.
    std::vector<int32_t>& others = holder.table(group) = pool.allocate(writers.size());
    std::vector<BlockCopy> copies;
    for (size_t i = 0; i < writers.size(); ++i) {
      copies.push_back({writers[i]->table(group).back(), others[i], writers[i]->length() % block_tokens});
    }
    cache_.backend->copy(group, copies);
    for (size_t i = 0; i < writers.size(); ++i) std::swap(writers[i]->table(group).back(), others[i]);
  }

  // All at once, so that the pool grows at most once.
  void extend_tables(std::span<const Feed> feeds, size_t group) {
    const auto needed = [&](const Feed& feed) { return cache_.blocks_for(paged(feed).length() + feed.tokens.size()); };
    size_t missing = 0;
    for (const Feed& feed : feeds) {
      paged(feed).table(group).reserve(needed(feed));
      missing += needed(feed) - paged(feed).table(group).size();
    }
    const std::vector<int32_t> fresh = cache_.pools[group].allocate(missing);
    auto next = fresh.begin();
    for (const Feed& feed : feeds) {
      std::vector<int32_t>& table = paged(feed).table(group);
      while (table.size() < needed(feed)) table.push_back(*next++);
    }
  }

  PagedCache cache_;
  const CacheCosts costs_ = cache_.costs();
  const size_t vocab_size_;
};

}  // namespace

std::unique_ptr<Decoder> make_paged_decoder(std::unique_ptr<PagedBackend> backend, size_t vocab_size) {
  return std::make_unique<PagedDecoder>(std::move(backend), vocab_size);
}

}  // namespace ortgen
