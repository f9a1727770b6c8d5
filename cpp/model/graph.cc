#include "model/graph.h"

#include "ops/tuned_program.h"
#include "runtime/providers.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

SessionFactory capturing_factory(const GraphSource& graph, SessionSettings settings) {
  constexpr size_t kMostBytesKept = 32 << 20;  // Enough for a graph whose weights are in other files.
  if (settings.providers.empty() || graph.bytes.size() > kMostBytesKept || !graph.external_files.empty())
    return nullptr;
  settings.providers.front() = with_graph_capture(settings.providers.front(), true);
  return [path = graph.path, bytes = std::vector(graph.bytes.begin(), graph.bytes.end()), settings] {
    return std::make_unique<Session>(GraphSource{path, bytes}, settings);
  };
}

}  // namespace

Graph::Graph(const PreparedGraph& prepared, const SessionSettings& settings)
    : traits_(prepared.traits),
      program_(prepared.program),
      open_capturing_(traits_.pages_on_device ? nullptr : capturing_factory(prepared.source, settings)) {
  SessionSettings own = settings;
  if (traits_.pages_on_device) {
    own.providers.at(0) = with_graph_capture(own.providers.at(0), traits_.captures_steps);
    // CUDA would check the block table and the lengths in every layer, but they come from the paged decoder alone.
    own.options.emplace("session.paged_attention.skip_input_sanitizer", "1");
  }
  if (is_tuned_whole()) own.threads = 1;  // The program has threads of its own.
  session_ = std::make_unique<Session>(prepared.source, own, [&](Ort::SessionOptions& options) {
    if (program_) program_->register_operators(options, settings.threads);
  });
}

Graph::~Graph() = default;

bool Graph::is_tuned_whole() const { return program_ && program_->paged(); }

}  // namespace ortgen
