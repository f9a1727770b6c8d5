#include "decoders/dense/decoder_contract.h"

#include <algorithm>

#include "model/model.h"
#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

std::string names_of(const std::vector<TensorInfo>& tensors) {
  constexpr size_t kShown = 6;
  std::string text;
  for (size_t i = 0; i < std::min(tensors.size(), kShown); ++i) text += concat(i ? ", " : "", tensors[i].name);
  return tensors.size() > kShown ? text + ", ..." : text;
}

const TensorInfo& required_input(const Session& session, const std::string& name) {
  if (const TensorInfo* info = session.find_input(name)) return *info;
  throw ModelError("the config calls for the input '", name, "', but the graph has only ", names_of(session.inputs()));
}

const TensorInfo& required_output(const Session& session, const std::string& name) {
  if (const TensorInfo* info = session.find_output(name)) return *info;
  throw ModelError("the config calls for the output '", name, "', but the graph has only ",
                   names_of(session.outputs()));
}

// The graph knows best; the config fills in what it leaves free.
size_t cache_size(const TensorInfo& past, size_t axis, size_t configured, const char* key) {
  if (past.shape[axis] > 0) return past.shape[axis];
  if (configured > 0) return configured;
  throw ModelError("the config needs ", key, ", as the graph leaves it open: '", past.name, "' is ",
                   shape_text(past.shape));
}

CacheTensor cache_tensor(const Session& session, const ModelSpec& spec, const std::string& past_name,
                         const std::string& present_name) {
  TensorInfo past = required_input(session, past_name);
  const bool combined = !spec.names.past.empty();
  const size_t rank = combined ? 5 : 4;
  if (past.shape.empty()) past.shape.assign(rank, -1);  // Not declared.
  if (past.shape.size() != rank || past.shape[rank - 2] > 0) {
    throw ModelError("the cache input '", past.name, "' is ", shape_text(past.shape), ", but must be [",
                     combined ? "2, " : "", "batch, heads, length, head_size] with a free length");
  }
  return {past_name,
          required_output(session, present_name).name,
          past.type,
          combined ? 2u : 1u,
          cache_size(past, rank - 3, spec.kv_heads, "num_key_value_heads"),
          cache_size(past, rank - 1, spec.head_size, "head_size")};
}

std::vector<CacheTensor> find_cache(const Session& session, const ModelSpec& spec) {
  const TensorNames& names = spec.names;
  const std::string& first = names.past.empty() ? names.past_key : names.past;
  std::vector<CacheTensor> cache;
  if (!session.find_input(layer_name(first, 0)) && spec.layers == 0) return cache;
  if (first.find("%d") == std::string::npos) throw ModelError("the config's cache name '", first, "' must hold %d");
  if (session.find_input(layer_name(first, spec.layers))) {
    throw ModelError("the config has num_hidden_layers ", spec.layers, ", but the graph has more: it takes '",
                     layer_name(first, spec.layers), "'");
  }
  for (size_t layer = 0; layer < spec.layers; ++layer) {
    if (std::ranges::binary_search(spec.recurrent_layers, layer)) continue;
    const auto add = [&](const std::string& past, const std::string& present) {
      cache.push_back(cache_tensor(session, spec, layer_name(past, layer), layer_name(present, layer)));
    };
    if (names.past.empty()) {
      add(names.past_key, names.present_key);
      add(names.past_value, names.present_value);
    } else {
      add(names.past, names.present);
    }
  }
  return cache;
}

StateTensor state_tensor(const Session& session, const StateNames& names) {
  const TensorInfo& past = required_input(session, names.past);
  if (past.shape.size() < 2 || past.shape[0] > 1 || *std::min_element(past.shape.begin() + 1, past.shape.end()) < 1) {
    throw ModelError("the state input '", past.name, "' is ", shape_text(past.shape),
                     ", but must be [batch, ...] with fixed sizes, as the builder makes it without state_window");
  }
  return {
      past.name, required_output(session, names.present).name, past.type, {past.shape.begin() + 1, past.shape.end()}};
}

// [batch, length], as the graph declares it for its tokens or their embeddings.
Shape token_shape(const DecoderContract& contract) {
  if (contract.input_ids) return contract.input_ids->shape;
  const Shape& shape = contract.inputs_embeds->shape;
  return shape.empty() ? shape : Shape(shape.begin(), shape.end() - 1);
}

void check_ids(const TensorInfo& ids) {
  if (!is_index_type(ids.type) || ids.shape.size() == 1 || ids.shape.size() > 3) {
    throw ModelError("the input '", ids.name, "' is ", element_name(ids.type), shape_text(ids.shape),
                     ", but must be int32 or int64 [batch, length]");
  }
}

void check_shapes(const DecoderContract& contract) {
  if (contract.input_ids) check_ids(*contract.input_ids);
  if (!contract.logits || contract.logits->shape.empty()) return;
  const int64_t width = contract.logits->shape.back();
  if (width >= 0 && static_cast<size_t>(width) != contract.vocab_size) {
    throw ModelError("the config has vocab_size ", contract.vocab_size, ", but the graph's '", contract.logits->name,
                     "' is ", shape_text(contract.logits->shape));
  }
}

bool gives_last_logits_only(const DecoderContract& contract) {
  if (!contract.logits || contract.logit_rows || contract.logits_to_keep) return false;
  const Shape& shape = contract.logits->shape;
  return shape.size() == 2 || (shape.size() == 3 && shape[1] == 1);
}

}  // namespace

Shape CacheTensor::shape(size_t rows, size_t columns) const {
  return planes == 1 ? shape_of(rows, heads, columns, head_size) : shape_of(planes, rows, heads, columns, head_size);
}

DecoderContract::DecoderContract(const Model& model)
    : GraphContract(model.session(), model.spec()),
      vocab_size(model.spec().vocab_size),
      rotary_switch_length(model.main_graph().traits().rotary_switch_length) {
  const Session& session = model.session();
  const GraphTraits& traits = model.main_graph().traits();
  embedder = model.embedder();
  if (embedder) required_input(session, model.spec().names.inputs_embeds);
  if (!input_ids && !embedder) required_input(session, model.spec().names.input_ids);
  cache = find_cache(session, model.spec());
  for (const StateNames& names : model.spec().states) states.push_back(state_tensor(session, names));
  if (cache.empty() && embedder) throw ModelError("a decoder that takes embeddings needs a cache");
  if (cache.empty() && !states.empty()) throw ModelError("a model with recurrent layers needs an attention layer too");
  const bool scores = session.find_output(kTokenLogprobs);
  if (!scores) required_output(session, model.spec().names.logits);
  check_shapes(*this);

  const Shape ids = token_shape(*this);
  in_place = traits.cache_in_place && attention_mask && !cache.empty();
  last_logits_only = gives_last_logits_only(*this);
  // Each of these takes a sequence's first tokens apart from the rest.
  const bool prefills_apart = use_cache_branch || model.find_graph(kPrefillGraph);
  batches = ids.size() < 3 && (ids.empty() || ids[0] < 0) && !traits.scales_per_run;
  if (model.spec().conditioning) batches = batches && traits.shares_conditioning && !prefills_apart;
  if (cache.empty()) {
    // A causal model cannot see pads on the right, so it needs neither a mask nor positions.
    batches_ragged = !last_logits_only;
  } else if (in_place) {
    batches_ragged = !cache_position;
  } else {
    // Rows are padded on the left, which takes a mask to hide the pads and positions to skip them.
    batches_ragged = attention_mask && position_ids && !cache_position && !traits.attends_by_length;
  }
  const bool takes_one_token = !cache.empty() && !ids.empty() && ids.back() == 1;
  one_token_only = takes_one_token && !model.find_graph(kPrefillGraph);
  // What follows a separate prefill was traced with one token, and may lack the causal mask that more would need.
  continues_by_one = takes_one_token || prefills_apart;
  needs_whole_prompt = scores || prefills_apart;
}

}  // namespace ortgen
