#include "decoders/make_decoder.h"

#include "decoders/conditioned.h"
#include "decoders/dense/cacheless_decoder.h"
#include "decoders/dense/dense_decoder.h"
#include "decoders/device_checks.h"
#include "decoders/paged/device_backend.h"
#include "decoders/paged/host_backend.h"
#include "decoders/paged/paged_decoder.h"
#include "decoders/position_limit.h"
#include "decoders/rotary_switch.h"
#include "model/conditioned_call.h"
#include "model/model.h"
#include "ops/tuned_program.h"

namespace ortgen {
namespace {

std::unique_ptr<Decoder> make_plain_decoder(const Model& model, const Graph& graph) {
  const size_t vocab_size = model.spec().vocab_size;
  if (model.spec().conditioning) check_conditioned_graphs(model);
  if (graph.is_tuned_whole()) return make_paged_decoder(make_host_backend(model), vocab_size);
  if (graph.traits().pages_on_device) return make_paged_decoder(make_device_backend(model), vocab_size);
  DecoderContract contract(model);
  if (contract.cache.empty()) return make_cacheless_decoder(graph.session(), std::move(contract));
  return make_dense_decoder(model, std::move(contract));
}

}  // namespace

std::unique_ptr<Decoder> make_decoder(const Model& model) {
  const Graph* graph = model.find_graph(kDecoderGraph);
  if (!graph) return nullptr;
  std::unique_ptr<Decoder> decoder = make_plain_decoder(model, *graph);
  if (graph->program() && !graph->program()->cache().cross_layers.empty()) {
    decoder = with_cross_pages(std::move(decoder), model);
  }
  const GraphTraits& traits = graph->traits();
  if (traits.rotary_switch_length > 0) {
    decoder = with_rotary_switch(std::move(decoder), traits.rotary_switch_length, model.spec().vocab_size);
  }
  if (traits.pages_on_device) check_paged_device(*decoder, model);
  if (traits.position_limit) decoder = with_position_limit(std::move(decoder), *traits.position_limit);
  return decoder;
}

}  // namespace ortgen
