// One of a model's graphs, loaded.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/session_settings.h"

namespace ortgen {

class Session;
class TunedProgram;

// The names under which a model holds its graphs.
inline constexpr char kDecoderGraph[] = "decoder";
inline constexpr char kEncoderGraph[] = "encoder";
inline constexpr char kEmbeddingGraph[] = "embedding";  // Looks up the tokens of a decoder that takes embeddings.
inline constexpr char kPrefillGraph[] = "prefill";      // Stands in for the decoder while a sequence has no cache.

struct PositionLimit {
  size_t positions;
  std::string cause;  // Names the files that disagree.
};

// What the loader found among a graph's nodes, which a session does not show.
struct GraphTraits {
  // Attention is by GroupQueryAttention, which sees each row's length but not its mask.
  bool attends_by_length = false;
  // The cache touches no other operator, so one buffer can be both past and present.
  bool cache_in_place = false;
  // Activations are quantised with one scale for a whole run, so each token affects the others in it.
  bool scales_per_run = false;
  // A batch of any size can attend to the tensors of one conditioning.
  bool shares_conditioning = false;
  // The compiler has put it on PagedAttention.
  bool pages_on_device = false;
  // Such a graph is to be opened with its provider's graph capture on.
  bool captures_steps = false;
  // The graph takes other rotary tables once the mask is wider than this. 0 if it never does.
  size_t rotary_switch_length = 0;
  // Set if the graph has fewer positions than the config's context length.
  std::optional<PositionLimit> position_limit;
};

struct PreparedGraph {
  GraphSource source;
  GraphTraits traits;
  std::shared_ptr<TunedProgram> program;  // The operators of a rewritten graph; may be null.
};

using SessionFactory = std::function<std::unique_ptr<Session>()>;

class Graph {
 public:
  Graph(const PreparedGraph& prepared, const SessionSettings& settings);
  ~Graph();

  Session& session() const { return *session_; }
  const GraphTraits& traits() const { return traits_; }
  const TunedProgram* program() const { return program_.get(); }
  // Whether it runs on our kernels, attention included: see TunedProgram::paged.
  bool is_tuned_whole() const;
  // Opens the graph again with its provider's graph capture on. Empty if that cannot be done.
  const SessionFactory& capturing_session_factory() const { return open_capturing_; }

 private:
  GraphTraits traits_;
  std::shared_ptr<TunedProgram> program_;  // Outlives the session.
  std::unique_ptr<Session> session_;
  SessionFactory open_capturing_;
};

}  // namespace ortgen
