#include "model/model.h"

#include "decoders/dense/cacheless_decoder.h"
#include "decoders/dense/dense_decoder.h"
#include "decoders/paged/paged_decoder.h"
#include "decoders/rotary_switch.h"
#include "model/run_context.h"
#include "model/whisper_decoder.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"
#include "runtime/providers.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

SessionOpener capturing_opener(const GraphSource& graph, SessionSettings settings) {
  constexpr size_t kMostBytesKept = 32 << 20;  // Enough for a graph whose weights are in other files.
  if (settings.providers.empty() || graph.bytes.size() > kMostBytesKept || !graph.external_files.empty())
    return nullptr;
  settings.providers.front() = with_graph_capture(settings.providers.front(), true);
  return [path = graph.path, bytes = std::vector(graph.bytes.begin(), graph.bytes.end()), settings] {
    return std::make_unique<Session>(GraphSource{path, bytes}, settings);
  };
}

std::unique_ptr<Decoder> make_contract_decoder(Session& session, const Config& config, const GraphSource& graph,
                                               const GraphTraits& traits) {
  GraphContract contract(session, config, traits);
  if (contract.cache.empty()) return make_cacheless_decoder(session, std::move(contract));
  return make_stock_decoder(session, std::move(contract), config.context_length,
                            capturing_opener(graph, config.session));
}

}  // namespace

Model::Model(Config config, const GraphSource& graph, GraphTraits traits, std::shared_ptr<TunedProgram> program,
             const WhisperParts* whisper)
    : config_(std::move(config)), program_(std::move(program)) {
  const bool paged = program_ && program_->paged();
  SessionSettings settings = config_.session;
  if (paged) settings.threads = 1;  // The program has threads of its own.
  session_ = std::make_unique<Session>(graph, settings, [&](Ort::SessionOptions& options) {
    if (program_) program_->register_operators(options, config_.session.threads);
  });
  decoder_ = whisper ? make_whisper_decoder(*session_, config_, *whisper)
             : paged ? make_paged_decoder(*session_, *program_, config_)
                     : make_contract_decoder(*session_, config_, graph, traits);
  if (traits.rotary_switch_length > 0) {
    decoder_ = with_rotary_switch(std::move(decoder_), traits.rotary_switch_length, config_.vocab_size);
  }
  positions_ = traits.position_limit ? traits.position_limit->positions : config_.context_length;
  if (traits.position_limit) decoder_ = with_position_limit(std::move(decoder_), *traits.position_limit);
}

Model::~Model() = default;

std::string Model::device_type() const {
  const std::string& provider = session_->provider();
  return provider == "Dml" ? "DirectML" : provider == "WebGpu" ? "WebGPU" : provider;
}

std::optional<std::vector<float>> Model::token_logprobs(std::span<const int32_t> tokens) const {
  if (!session_->find_output(kTokenLogprobs)) return std::nullopt;
  if (tokens.size() > config_.context_length) {
    throw ArgumentError("the text has ", tokens.size(), " tokens, more than the model's context length of ",
                        config_.context_length);
  }
  if (tokens.size() < 2) return std::vector<float>();
  RunContext context(*this);
  const std::unique_ptr<Sequence> sequence = decoder_->create_sequence();
  const Feed feed = {sequence.get(), tokens, 0};
  decoder_->forward({&feed, 1}, context);
  const std::optional<HostTensor> output = context.output(kTokenLogprobs);
  if (!output || element_count(output->shape) != tokens.size() - 1) {
    throw ModelError("the graph's ", kTokenLogprobs, " is ", output ? shape_text(output->shape) : "unreadable", " for ",
                     tokens.size(), " tokens, but must have one value for each token after the first");
  }
  std::vector<float> values(tokens.size() - 1);
  convert_to_float(output->bytes.data(), output->type, values.size(), values.data());
  return values;
}

}  // namespace ortgen
