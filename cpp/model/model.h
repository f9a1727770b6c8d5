// A loaded model: its config, its session and the decoder that drives it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "decoders/position_limit.h"
#include "model/config.h"
#include "model/decoder.h"
#include "runtime/session_settings.h"

namespace ortgen {

class Session;
class TunedProgram;
struct WhisperParts;

// What the loader found among the graph's nodes, which a session does not show.
struct GraphTraits {
  // Attention is by GroupQueryAttention, which sees each row's length but not its mask.
  bool attends_by_length = false;
  // The cache touches no other operator, so one buffer can be both past and present.
  bool cache_in_place = false;
  // The graph takes other rotary tables once the mask is wider than this. 0 if it never does.
  size_t rotary_switch_length = 0;
  // Set if the graph has fewer positions than the config's context length.
  std::optional<PositionLimit> position_limit;
};

// Safe to share between threads.
class Model {
 public:
  // `program` holds the operators of a rewritten graph, and may be null. So is `whisper`, for a text model.
  Model(Config config, const GraphSource& graph, GraphTraits traits, std::shared_ptr<TunedProgram> program,
        const WhisperParts* whisper = nullptr);
  ~Model();

  const Config& config() const { return config_; }
  // The longest sequence that can be run: the context length, unless the graph has fewer positions.
  size_t positions() const { return positions_; }
  Decoder& decoder() const { return *decoder_; }
  Session& session() const { return *session_; }
  // "CPU", "CUDA", "DirectML", "WebGPU" or another provider's name.
  std::string device_type() const;
  // The graph's own log-probability of each token after the first, if it has a token_logprobs output. The tokens must
  // be inside the vocabulary.
  std::optional<std::vector<float>> token_logprobs(std::span<const int32_t> tokens) const;

 private:
  Config config_;
  size_t positions_;
  std::shared_ptr<TunedProgram> program_;  // Each member outlives those below it.
  std::unique_ptr<Session> session_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace ortgen
