#include "model/model.h"

#include "model/conditioning.h"
#include "model/embedder.h"
#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {

Model::Model(ModelSpec spec, const std::map<std::string, PreparedGraph>& graphs) : spec_(std::move(spec)) {
  for (const auto& [name, prepared] : graphs) {
    SessionSettings settings = spec_.session;
    // The others run once for many passes. Left to spin, their threads would take the cores from the decoder's.
    if (name != kDecoderGraph) settings.options.emplace("session.force_spinning_stop", "1");
    // Spans are laid over its result on the host.
    if (name == kEmbeddingGraph) settings = {.threads = 1};
    graphs_.try_emplace(name, prepared, settings);
  }
  if (const Graph* graph = find_graph(kEmbeddingGraph)) embedder_ = std::make_unique<Embedder>(*this, graph->session());
}

Model::~Model() = default;

const Graph* Model::find_graph(const std::string& name) const {
  const auto found = graphs_.find(name);
  return found == graphs_.end() ? nullptr : &found->second;
}

const Graph& Model::main_graph() const {
  const Graph* decoder = find_graph(kDecoderGraph);
  return decoder ? *decoder : graphs_.begin()->second;
}

Decoder& Model::decoder() const {
  if (!decoder_) throw ArgumentError("this model is an encoder, which cannot generate");
  return *decoder_;
}

void Model::check_conditioning(const Conditioning* conditioning) const {
  if (conditioning && &conditioning->model() != this) throw ArgumentError("these inputs were made for another model");
  if (!conditioning && spec_.conditioning) {
    throw ArgumentError("this model needs ", spec_.conditioning->kind, ": ", spec_.conditioning->remedy);
  }
}

size_t Model::positions() const {
  const std::optional<PositionLimit>& limit = main_graph().traits().position_limit;
  return limit ? limit->positions : spec_.context_length;
}

std::string Model::device_type() const {
  const std::string& provider = session().provider();
  return provider == "Dml" ? "DirectML" : provider == "WebGpu" ? "WebGPU" : provider;
}

}  // namespace ortgen
