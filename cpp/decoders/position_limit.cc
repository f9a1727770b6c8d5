#include "decoders/position_limit.h"

#include "runtime/errors.h"

namespace ortgen {
namespace {

class LimitedDecoder final : public Decoder {
 public:
  LimitedDecoder(std::unique_ptr<Decoder> inner, PositionLimit limit)
      : inner_(std::move(inner)), limit_(std::move(limit)) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return inner_->create_sequence(std::move(conditioning));
  }
  CacheCosts cache_costs() const override { return inner_->cache_costs(); }
  void expect_tokens(size_t tokens) override { inner_->expect_tokens(tokens); }
  size_t cache_bytes_in_use() const override { return inner_->cache_bytes_in_use(); }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    for (const Feed& feed : feeds) {
      if (const size_t end = feed.sequence->length() + feed.tokens.size(); end > limit_.positions)
        throw PositionError("cannot run ", end, " tokens: ", limit_.cause);
    }
    return inner_->forward(feeds, context);
  }

 private:
  const std::unique_ptr<Decoder> inner_;
  const PositionLimit limit_;
};

}  // namespace

std::unique_ptr<Decoder> with_position_limit(std::unique_ptr<Decoder> inner, PositionLimit limit) {
  return std::make_unique<LimitedDecoder>(std::move(inner), std::move(limit));
}

}  // namespace ortgen
