// A loaded model: its spec, its named graphs and the decoder that drives them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "model/decoder.h"
#include "model/graph.h"
#include "model/spec.h"
#include "runtime/fork_guard.h"

namespace ortgen {

class Embedder;

// Safe to share between threads, once it has its decoder.
class Model {
 public:
  Model(ModelSpec spec, const std::map<std::string, PreparedGraph>& graphs);
  ~Model();

  const ModelSpec& spec() const { return spec_; }
  // Null if the model has no graph of that name.
  const Graph* find_graph(const std::string& name) const;
  // The decoder graph, or the one graph of a model that only encodes.
  const Graph& main_graph() const;
  Session& session() const { return main_graph().session(); }
  // Null unless the decoder takes embeddings.
  const Embedder* embedder() const { return embedder_.get(); }

  // Throws ArgumentError if the model only encodes.
  Decoder& decoder() const;
  // Decoders are built on the graphs, so they come second. Returns the one that it replaces.
  std::unique_ptr<Decoder> exchange_decoder(std::unique_ptr<Decoder> decoder) {
    return std::exchange(decoder_, std::move(decoder));
  }
  // Throws ArgumentError unless `conditioning` was made for this model, or is null and the model needs none.
  void check_conditioning(const Conditioning* conditioning) const;

  // The longest sequence that can be run: the context length, unless the graph has fewer positions.
  size_t positions() const;
  // "CPU", "CUDA", "DirectML", "WebGPU" or another provider's name.
  std::string device_type() const;
  // Whoever may take one of the model's locks holds this.
  ForkGuard& fork_guard() const { return fork_guard_; }

 private:
  ModelSpec spec_;
  mutable ForkGuard fork_guard_;
  std::map<std::string, Graph> graphs_;  // Outlives the decoder.
  std::unique_ptr<const Embedder> embedder_;
  std::unique_ptr<Decoder> decoder_;
};

}  // namespace ortgen
