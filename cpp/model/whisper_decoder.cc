#include "model/whisper_decoder.h"

#include <algorithm>
#include <optional>

#include "model/graph_call.h"
#include "model/whisper_cache.h"
#include "model/whisper_clip.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

Session open_session(const WhisperSource& source, SessionSettings settings) {
  GraphSource graph = {source.path, std::as_bytes(std::span(source.bytes))};
  for (const auto& [name, bytes] : source.external_files) graph.external_files[name] = std::as_bytes(std::span(bytes));
  // It runs once a clip. Left to spin, its threads would take the cores from those that decode.
  settings.options.emplace("session.force_spinning_stop", "1");
  return {graph, settings, [&](Ort::SessionOptions& options) {
            if (source.program) source.program->register_operators(options, settings.threads);
          }};
}

// An encoder or an opener.
struct OwnedGraph {
  OwnedGraph(const WhisperSource& source, const Config& config, const WhisperNames& names)
      : program(source.program), session(open_session(source, config.session)), graph(session, config, names) {}

  std::shared_ptr<TunedProgram> program;  // Each member outlives those below it.
  Session session;
  WhisperGraph graph;
};

std::unique_ptr<OwnedGraph> open_graph(const std::optional<WhisperSource>& source, const Config& config,
                                       const WhisperNames& names) {
  return source ? std::make_unique<OwnedGraph>(*source, config, names) : nullptr;
}

// A feed under way. Its sequence changes only when the whole pass has succeeded.
struct Progress {
  const Feed* feed;
  WhisperRow state;
  size_t first_logit_row;
  size_t fed = 0;

  size_t left() const { return feed->tokens.size() - fed; }
};

WhisperSequence& sequence_of(const Feed& feed) { return static_cast<WhisperSequence&>(*feed.sequence); }

class WhisperDecoder final : public Decoder {
 public:
  WhisperDecoder(Session& session, const Config& config, const WhisperParts& parts)
      : config_(config),
        device_(*session.device()),
        encoder_(open_graph(parts.encoder, config, parts.names)),
        opener_(open_graph(parts.opener, config, parts.names)),
        stepper_(session, config, parts.names),
        shares_cross_(parts.shares_cross && !has_opener()),
        cache_(config, session.device(), checked_cache_type()) {}

  std::unique_ptr<Sequence> create_sequence() override { return std::make_unique<WhisperSequence>(cache_); }

  RoamingArray<float> forward(std::span<const Feed> feeds, RunContext& context) override {
    std::vector<Progress> all;
    size_t logit_rows = 0;
    for (const Feed& feed : feeds) {
      if (!feed.clip) {
        throw ArgumentError(
            "a Whisper model needs audio: use ortgen.Transcriber, or give a Generator set_inputs or "
            "params.whisper_input_features");
      }
      all.push_back({&feed, sequence_of(feed).state, logit_rows});
      logit_rows += feed.logit_rows;
    }
    RoamingArray<float> logits(logit_rows * config_.vocab_size);
    for (Progress& leader : all) {
      while (leader.left() > 0) advance(batch_with(leader, all), logits.host(), context);
    }
    log_logits(logits, config_.vocab_size);
    for (Progress& progress : all) sequence_of(*progress.feed).state = std::move(progress.state);
    return logits;
  }

  CacheCosts cache_costs() const override { return {cache_.bytes_per_token(), 1}; }
  size_t cache_bytes_in_use() const override { return cache_.bytes_in_use(); }

 private:
  bool has_opener() const { return opener_ || stepper_.has_opening_branch(); }
  const WhisperGraph& first_graph() const { return opener_ ? opener_->graph : stepper_; }

  ElementType checked_cache_type() const {
    const WhisperGraph &first = first_graph(), &listener = encoder_ ? encoder_->graph : first;
    const auto expect = [](bool holds, const char* lack) {
      if (!holds) throw ModelError("the graphs of this Whisper model do not fit its config: ", lack);
    };
    expect(listener.takes_features(), "no graph takes the audio features");
    expect(first.decodes() && stepper_.decodes(), "a decoder lacks token ids, logits or the cache among its tensors");
    expect(stepper_.takes_past(), "the decoder takes no cache");
    expect((has_opener() ? first : listener).makes_cross(), "no graph makes the cross-attention cache");
    expect(listener.makes_hidden_states() || !(first.takes_hidden_states() || stepper_.takes_hidden_states()),
           "no graph makes the encoder's hidden states");
    return stepper_.cache_type();
  }

  // A graph that has an opener was traced with one new token.
  size_t tokens_at_once(const Progress& progress) const {
    return has_opener() && progress.state.length > 0 ? 1 : progress.left();
  }

  // Whisper's graphs have no mask, so only rows of one length can go together.
  std::vector<Progress*> batch_with(Progress& leader, std::vector<Progress>& all) const {
    if (!shares_cross_) return {&leader};
    std::vector<Progress*> batch;
    for (Progress& other : all) {
      const bool is_alike = other.state.length == leader.state.length && other.left() == leader.left();
      if (is_alike && other.feed->clip == leader.feed->clip) batch.push_back(&other);
    }
    return batch;
  }

  std::shared_ptr<const Encoding> encode(Clip& clip, RunContext& context) const {
    const std::scoped_lock lock(clip.mutex);
    if (!clip.encoding) {
      Encoding encoding;
      if (encoder_) encoding = encoder_->graph.run({clip.features, encoding}, context).encoding;
      clip.encoding = std::make_shared<Encoding>(std::move(encoding));
    }
    return clip.encoding;
  }

  // Adds what an opener made. Other threads may be reading the old encoding, so the new one borrows from it.
  static void complete(Clip& clip, std::shared_ptr<const Encoding> old, Encoding made) {
    if (old->hidden_states) made.hidden_states = borrow(old->hidden_states);
    const std::scoped_lock lock(clip.mutex);
    clip.encoding.reset(new Encoding(std::move(made)), [old](const Encoding* dropped) { delete dropped; });
  }

  void advance(const std::vector<Progress*>& batch, std::span<float> logits, RunContext& context) {
    Clip& clip = *batch[0]->feed->clip;
    const size_t count = tokens_at_once(*batch[0]), length = batch[0]->state.length;
    std::vector<int32_t> tokens;
    std::vector<WhisperRow> rows;
    for (const Progress* progress : batch) {
      const auto next = progress->feed->tokens.subspan(progress->fed, count);
      tokens.insert(tokens.end(), next.begin(), next.end());
      rows.push_back(progress->state);
    }
    const std::shared_ptr<const Encoding> encoding = encode(clip, context);
    const Past past = cache_.gather(rows);
    WhisperOutputs outputs = (length == 0 ? first_graph() : stepper_)
                                 .run({clip.features, *encoding, tokens, batch.size(), length, past.tensors}, context);
    if (!outputs.encoding.cross.empty()) complete(clip, encoding, std::move(outputs.encoding));

    const auto presents = cache_.keep(std::move(outputs.present), batch.size(), length + count);
    copy_logits(copy_to_host(outputs.logits, device_), batch, count, logits);
    for (size_t row = 0; row < batch.size(); ++row) {
      batch[row]->state = {presents, row, length + count};
      batch[row]->fed += count;
    }
  }

  void copy_logits(const HostTensor& from, const std::vector<Progress*>& batch, size_t count,
                   std::span<float> to) const {
    const size_t vocab_size = config_.vocab_size;
    if (element_count(from.shape) != batch.size() * count * vocab_size) {
      throw ModelError("the graph's logits are ", shape_text(from.shape), ", but the config implies [", batch.size(),
                       ", ", count, ", ", vocab_size, "]");
    }
    for (size_t row = 0; row < batch.size(); ++row) {
      const Progress& progress = *batch[row];
      const size_t first_wanted = progress.feed->tokens.size() - progress.feed->logit_rows;
      for (size_t token = std::max(first_wanted, progress.fed); token < progress.fed + count; ++token) {
        const size_t source = row * count + token - progress.fed,
                     target = progress.first_logit_row + token - first_wanted;
        convert_to_float(&from.bytes[source * vocab_size * element_size(from.type)], from.type, vocab_size,
                         &to[target * vocab_size]);
      }
    }
  }

  const Config& config_;
  Device& device_;
  const std::unique_ptr<OwnedGraph> encoder_, opener_;  // Either may be null.
  const WhisperGraph stepper_;
  const bool shares_cross_;
  WhisperCache cache_;
};

}  // namespace

std::unique_ptr<Decoder> make_whisper_decoder(Session& session, const Config& config, const WhisperParts& parts) {
  return std::make_unique<WhisperDecoder>(session, config, parts);
}

}  // namespace ortgen
