#include "model/graph_contract.h"

#include <algorithm>
#include <set>

#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

constexpr char kDecoderInputIds[] = "decoder_input_ids";  // In a graph that both encodes and decodes.
constexpr char kCachePosition[] = "cache_position";
constexpr char kUseCacheBranch[] = "use_cache_branch";
constexpr char kNumLogitsToKeep[] = "num_logits_to_keep";
constexpr char kLogitsToKeep[] = "logits_to_keep";
constexpr char kOwnPrefix[] = "ortgen.";  // Of the inputs that the rewrite adds.
constexpr char kLogitRows[] = "ortgen.logit_rows";
constexpr char kAhead[] = "ortgen.ahead";
constexpr char kSeesAhead[] = "ortgen.sees_ahead";

// The first of these inputs that the graph has.
std::optional<TensorInfo> declared_input(const Session& session, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const TensorInfo* info = session.find_input(name)) return *info;
  }
  return std::nullopt;
}

std::optional<TensorInfo> logits_to_keep_input(const Session& session) {
  if (auto named = declared_input(session, {kLogitsToKeep, kNumLogitsToKeep})) return named;
  const auto found = std::ranges::find_if(session.inputs(), is_unnamed_logits_to_keep);
  return found == session.inputs().end() ? std::nullopt : std::optional(*found);
}

std::set<std::string> layer_names(std::initializer_list<std::string> patterns, size_t layers) {
  std::set<std::string> names;
  for (const std::string& pattern : patterns) {
    for (size_t layer = 0; layer < layers; ++layer) names.insert(layer_name(pattern, layer));
  }
  return names;
}

std::set<std::string> managed_inputs(const ModelSpec& spec) {
  const TensorNames& names = spec.names;
  std::set<std::string> managed = layer_names({names.past_key, names.past_value, names.past}, spec.layers);
  managed.insert({names.input_ids, names.attention_mask, names.position_ids, names.token_type_ids, kCachePosition,
                  kUseCacheBranch, kNumLogitsToKeep, kLogitsToKeep, names.inputs_embeds});
  for (const StateNames& state : spec.states) managed.insert(state.past);
  if (!spec.conditioning) return managed;
  managed.insert({kDecoderInputIds, spec.conditioning->input, spec.conditioning->source_mask});
  for (const TensorLink& link : spec.conditioning->links) managed.merge(layer_names({link.input}, spec.layers));
  return managed;
}

void read_link(const Session& session, const TensorLink& link, size_t layers, GraphContract& contract) {
  const bool is_layered = link.output != layer_name(link.output, 0);
  const bool makes = session.find_output(layer_name(link.output, 0)) != nullptr;
  for (size_t layer = 0; layer < (is_layered ? layers : 1); ++layer) {
    const TensorLink named = {layer_name(link.output, layer), layer_name(link.input, layer)};
    if (const TensorInfo* input = session.find_input(named.input)) contract.derived_inputs.push_back(*input);
    if (!makes) continue;
    if (!session.find_output(named.output)) {
      throw ModelError("the config has ", layers, " layers, but the graph has no output '", named.output, "'");
    }
    contract.derived_outputs.push_back(named);
  }
}

}  // namespace

GraphContract::GraphContract(const Session& session, const ModelSpec& spec)
    : input_ids(declared_input(session, {spec.names.input_ids, spec.conditioning ? kDecoderInputIds : ""})),
      inputs_embeds(declared_input(session, {spec.names.inputs_embeds})),
      attention_mask(declared_input(session, {spec.names.attention_mask})),
      position_ids(declared_input(session, {spec.names.position_ids})),
      token_type_ids(declared_input(session, {spec.names.token_type_ids})),
      cache_position(declared_input(session, {kCachePosition})),
      use_cache_branch(declared_input(session, {kUseCacheBranch})),
      logits_to_keep(logits_to_keep_input(session)),
      logit_rows(declared_input(session, {kLogitRows})),
      ahead(declared_input(session, {kAhead})),
      sees_ahead(declared_input(session, {kSeesAhead})) {
  if (spec.conditioning) {
    features = declared_input(session, {spec.conditioning->input});
    source_mask = declared_input(session, {spec.conditioning->source_mask});
    for (const TensorLink& link : spec.conditioning->links) read_link(session, link, spec.layers, *this);
  }
  std::set<std::string> managed = managed_inputs(spec);
  if (logits_to_keep) managed.insert(logits_to_keep->name);
  for (const TensorInfo& input : session.inputs()) {
    if (!managed.contains(input.name) && !input.name.starts_with(kOwnPrefix)) unknown_inputs.push_back(input);
  }

  const TensorNames& names = spec.names;
  const std::set<std::string> presents =
      layer_names({names.present_key, names.present_value, names.present}, spec.layers);
  for (const TensorInfo& output : session.outputs()) {
    // Outputs of rank 4 or more are caches, whether or not they can be fed back.
    const bool is_cache = output.shape.size() > 3 || presents.contains(output.name) ||
                          std::ranges::count(spec.states, output.name, &StateNames::present);
    if (output.name == names.logits) {
      logits = output;
    } else if (!is_cache && output.type != ElementType::kUndefined &&
               !std::ranges::count(derived_outputs, output.name, &TensorLink::output)) {
      other_outputs.push_back(output.name);
    }
  }
}

bool is_unnamed_logits_to_keep(const TensorInfo& input) {
  return input.name.starts_with("onnx::Neg_") && is_index_type(input.type) &&
         (input.shape.empty() || input.shape == Shape{1});
}

bool is_managed_input(const std::string& name, const ModelSpec& spec) {
  return name.starts_with(kOwnPrefix) || managed_inputs(spec).contains(name);
}

}  // namespace ortgen
