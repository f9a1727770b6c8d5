#include "decoders/position_limit.h"

#include "decoders/wrapping_decoder.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

class LimitedDecoder final : public WrappingDecoder {
 public:
  LimitedDecoder(std::unique_ptr<Decoder> inner, PositionLimit limit)
      : WrappingDecoder(std::move(inner)), limit_(std::move(limit)) {}

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    for (const Feed& feed : feeds) {
      if (const size_t end = feed.sequence->length() + feed.tokens.size(); end > limit_.positions)
        throw PositionError("cannot run ", end, " tokens: ", limit_.cause);
    }
    return inner_->forward(feeds, context);
  }

 private:
  const PositionLimit limit_;
};

}  // namespace

std::unique_ptr<Decoder> with_position_limit(std::unique_ptr<Decoder> inner, PositionLimit limit) {
  return std::make_unique<LimitedDecoder>(std::move(inner), std::move(limit));
}

}  // namespace ortgen
