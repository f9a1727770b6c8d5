#include "decoders/dense/cacheless_decoder.h"

#include <algorithm>

#include "decoders/dense/padded_batch.h"
#include "model/graph_call.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

// The graph computes logits for every position of a batch, pads included.
constexpr size_t kBatchTokens = 512;

struct TokenSequence final : Sequence {
  using Sequence::Sequence;

  size_t length() const override { return tokens.size(); }
  std::unique_ptr<Sequence> fork() override { return std::make_unique<TokenSequence>(*this); }
  size_t truncate(size_t length) override {
    tokens.resize(std::min(length, tokens.size()));
    return tokens.size();
  }
  HostTensor read_cache(size_t, CachePart) const override { throw ArgumentError("this model has no cache"); }

  std::vector<int32_t> tokens;
};

class CachelessDecoder final : public Decoder {
 public:
  CachelessDecoder(Session& session, DecoderContract contract) : session_(session), contract_(std::move(contract)) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<TokenSequence>(std::move(conditioning));
  }
  CacheCosts cache_costs() const override { return {0, 1}; }
  size_t cache_bytes_in_use() const override { return 0; }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    Results results(feeds, contract_.vocab_size, session_.device(), context);
    std::vector<std::vector<int32_t>> extended;
    for (const Feed& feed : feeds) {
      extended.push_back(tokens_of(feed));
      extended.back().insert(extended.back().end(), feed.tokens.begin(), feed.tokens.end());
    }
    std::vector<Chunk> chunks;
    for (size_t i = 0; i < feeds.size(); ++i)
      add_chunks({i, extended[i], feeds[i].logit_rows, results.first_rows[i]}, chunks);
    std::ranges::stable_sort(chunks, {}, [](const Chunk& chunk) { return chunk.tokens.size(); });

    for (std::span<const Chunk> rest = chunks; !rest.empty();) {
      const size_t count = batch_size(rest);
      GraphCall call(session_, context);
      PaddedBatch(contract_, {rest.begin(), rest.begin() + count}).run(call, session_, results);
      rest = rest.subspan(count);
    }
    log_logits(results.logits, contract_.vocab_size);
    for (size_t i = 0; i < feeds.size(); ++i) tokens_of(feeds[i]) = std::move(extended[i]);
    return results.logits;
  }

 private:
  static std::vector<int32_t>& tokens_of(const Feed& feed) {
    return static_cast<TokenSequence*>(feed.sequence)->tokens;
  }

  void add_chunks(const Chunk& whole, std::vector<Chunk>& chunks) const {
    if (whole.logit_rows == 0 && contract_.other_outputs.empty()) return;
    if (!contract_.last_logits_only || whole.logit_rows == 0) return chunks.push_back(whole);
    for (size_t i = 0; i < whole.logit_rows; ++i) {
      const size_t end = whole.tokens.size() - whole.logit_rows + i + 1;
      chunks.push_back({whole.feed, whole.tokens.first(end), 1, whole.first_result + i});
    }
  }

  // How many of `chunks`, which are sorted by length, go in the next run.
  size_t batch_size(std::span<const Chunk> chunks) const {
    size_t count = 1;
    for (; contract_.batches && count < chunks.size(); ++count) {
      const size_t width = chunks[count].tokens.size();
      if ((count + 1) * width > kBatchTokens) break;
      if (!contract_.batches_ragged && width != chunks.front().tokens.size()) break;
    }
    return count;
  }

  Session& session_;
  const DecoderContract contract_;
};

}  // namespace

std::unique_ptr<Decoder> make_cacheless_decoder(Session& session, DecoderContract contract) {
  return std::make_unique<CachelessDecoder>(session, std::move(contract));
}

}  // namespace ortgen
