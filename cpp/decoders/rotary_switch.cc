#include "decoders/rotary_switch.h"

#include <algorithm>
#include <vector>

#include "decoders/wrapping_decoder.h"

namespace ortgen {
namespace {

struct SwitchingSequence final : Sequence {
  explicit SwitchingSequence(std::unique_ptr<Sequence> wrapped)
      : Sequence(wrapped->conditioning()), inner(std::move(wrapped)) {}

  size_t length() const override { return tokens.size(); }

  std::unique_ptr<Sequence> fork() override {
    auto copy = std::make_unique<SwitchingSequence>(inner->fork());
    copy->tokens = tokens;
    copy->is_long = is_long;
    return copy;
  }

  size_t truncate(size_t length) override {
    tokens.resize(inner->truncate(length));
    return tokens.size();
  }

  void continue_under(SharedConditioning conditioning) override {
    inner->continue_under(conditioning);
    Sequence::continue_under(std::move(conditioning));
  }

  void mark(size_t length) override { inner->mark(length); }
  HostTensor read_cache(size_t layer, CachePart part) const override { return inner->read_cache(layer, part); }

  std::unique_ptr<Sequence> inner;
  std::vector<int32_t> tokens;
  bool is_long = false;  // Which table the cached keys were rotated by.
};

class SwitchingDecoder final : public WrappingDecoder {
 public:
  SwitchingDecoder(std::unique_ptr<Decoder> inner, size_t switch_length, size_t vocab_size)
      : WrappingDecoder(std::move(inner)), switch_length_(switch_length), vocab_size_(vocab_size) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return std::make_unique<SwitchingSequence>(inner_->create_sequence(std::move(conditioning)));
  }

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    std::vector<PlannedFeed> planned;
    std::vector<std::unique_ptr<Sequence>> throwaways;
    for (Feed feed : feeds) {
      if (const size_t rows = rows_before_switch(feed)) {
        throwaways.push_back(feed.sequence->fork());
        const size_t tokens = switch_length_ - feed.sequence->length();
        planned.push_back(plan({throwaways.back().get(), feed.tokens.first(tokens), rows, feed.temperature}));
        feed.logit_rows -= rows;
      }
      planned.push_back(plan(feed));
    }
    Logits logits;
    try {
      logits = run(planned, context);
    } catch (...) {
      for (const PlannedFeed& item : planned) item.sequence->truncate(item.sequence->length());
      throw;
    }
    for (PlannedFeed& item : planned) {
      std::vector<int32_t>& tokens = item.sequence->tokens;
      if (item.restarted) {
        item.sequence->inner = std::move(item.restarted);
        tokens.clear();
      }
      tokens.insert(tokens.end(), item.tokens.begin(), item.tokens.end());
      item.sequence->is_long = item.is_long;
    }
    return logits;
  }

 private:
  struct PlannedFeed {
    SwitchingSequence* sequence;
    std::vector<int32_t> tokens;
    size_t logit_rows;
    float temperature;
    bool is_long;
    std::unique_ptr<Sequence> restarted;  // Takes the place of the sequence's cache, if that is stale.
  };

  // How many of the logits wanted from a feed that crosses the switch are for positions before it. They come from the
  // short tables, as they would if the tokens were fed one by one.
  size_t rows_before_switch(const Feed& feed) const {
    const size_t end = feed.sequence->length() + feed.tokens.size(), first = end - feed.logit_rows;
    return end > switch_length_ && first < switch_length_ ? switch_length_ - first : 0;
  }

  PlannedFeed plan(const Feed& feed) const {
    auto* sequence = static_cast<SwitchingSequence*>(feed.sequence);
    const bool is_long = sequence->length() + feed.tokens.size() > switch_length_;
    PlannedFeed item = {sequence, {}, feed.logit_rows, feed.temperature, is_long};
    // A long cache that was truncated to below the switch cannot be continued in chunks, which would start out short.
    if (item.is_long != sequence->is_long || (item.is_long && sequence->length() < switch_length_)) {
      item.restarted = inner_->create_sequence(sequence->conditioning());
      item.tokens = sequence->tokens;
    }
    item.tokens.insert(item.tokens.end(), feed.tokens.begin(), feed.tokens.end());
    return item;
  }

  Logits run(const std::vector<PlannedFeed>& planned, RunContext& context) {
    std::vector<Feed> sides[2];
    for (const PlannedFeed& item : planned) {
      Sequence* target = item.restarted ? item.restarted.get() : item.sequence->inner.get();
      sides[item.is_long].push_back({target, item.tokens, item.logit_rows, item.temperature});
    }
    if (sides[0].empty() || sides[1].empty()) return inner_->forward(sides[sides[0].empty()], context);

    const Logits parts[] = {inner_->forward(sides[0], context), inner_->forward(sides[1], context)};
    std::vector<RowRange> ranges[2];
    size_t taken[2] = {};
    for (const PlannedFeed& item : planned) {
      ranges[item.is_long].push_back({taken[item.is_long], taken[0] + taken[1], item.logit_rows});
      taken[item.is_long] += item.logit_rows;
    }
    if (taken[0] == 0 || taken[1] == 0) return parts[taken[0] == 0];

    Logits merged(RoamingArray<float>((taken[0] + taken[1]) * vocab_size_, parts[0].values.device()));
    if (!parts[0].shortlists.empty()) merged.shortlists.resize(taken[0] + taken[1]);
    for (const size_t side : {0, 1}) {
      merged.values.copy_rows_from(parts[side].values, vocab_size_, ranges[side]);
      if (merged.shortlists.empty()) continue;
      for (const RowRange& range : ranges[side]) {
        std::copy_n(parts[side].shortlists.begin() + range.from, range.count, merged.shortlists.begin() + range.to);
      }
    }
    return merged;
  }

  const size_t switch_length_;
  const size_t vocab_size_;
};

}  // namespace

std::unique_ptr<Decoder> with_rotary_switch(std::unique_ptr<Decoder> inner, size_t switch_length, size_t vocab_size) {
  return std::make_unique<SwitchingDecoder>(std::move(inner), switch_length, vocab_size);
}

}  // namespace ortgen
