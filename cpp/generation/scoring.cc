#include "generation/scoring.h"

#include <optional>

#include "model/graph_contract.h"
#include "model/model.h"
#include "model/run_context.h"
#include "ops/cross_weights.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"
#include "runtime/session.h"
#include "search/logprobs.h"

namespace ortgen {
namespace {

void check_text(const Model& model, std::span<const int32_t> tokens) {
  check_prompt(model, tokens);
  if (const size_t limit = model.spec().context_length; tokens.size() > limit) {
    throw ArgumentError("the text has ", tokens.size(), " tokens, more than the model's context length of ", limit);
  }
}

// The graph's own log-probability of each token after the first, if it has that output.
std::optional<std::vector<float>> graph_logprobs(const Model& model, std::span<const int32_t> tokens) {
  if (!model.session().find_output(kTokenLogprobs)) return std::nullopt;
  if (tokens.size() < 2) return std::vector<float>();
  RunContext context(model);
  Row row;
  const Feed feed = {&row.cache_to_feed(model), tokens, 0};
  model.decoder().forward({&feed, 1}, context);
  const std::optional<HostTensor> output = context.output(kTokenLogprobs);
  if (!output || element_count(output->shape) != tokens.size() - 1) {
    throw ModelError("the graph's ", kTokenLogprobs, " is ", output ? shape_text(output->shape) : "unreadable", " for ",
                     tokens.size(), " tokens, but must have one value for each token after the first");
  }
  std::vector<float> values(tokens.size() - 1);
  convert_to_float(output->bytes.data(), output->type, values.size(), values.data());
  return values;
}

}  // namespace

std::vector<std::vector<float>> score(const Model& model, std::span<const std::vector<int32_t>> rows,
                                      const SharedConditioning& conditioning, const InterruptCheck& check_interrupt) {
  for (const auto& tokens : rows) check_text(model, tokens);
  RunContext context(model);
  std::vector<std::vector<float>> scores(rows.size());
  std::vector<Row> inputs(rows.size());
  std::vector<Work> works;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (auto from_graph = graph_logprobs(model, rows[i])) {
      scores[i] = std::move(*from_graph);
      continue;
    }
    inputs[i] = Row(std::span(rows[i]).first(rows[i].size() - 1), conditioning);
    scores[i].resize(inputs[i].length());
    works.push_back({.row = &inputs[i], .visit = [&, i](size_t position, std::span<const float> logits) {
                       scores[i][position] = logits[rows[i][position + 1]] - log_sum_exp(logits);
                     }});
  }
  // A finished row would otherwise keep its cache, and its last chunk's logits, until all are done.
  feed_until_logits(model, context, works, visiting_chunk_size(model), [&] {
    for (Row& row : inputs) {
      if (row.has_logits()) row = Row();
    }
    if (check_interrupt) check_interrupt();
  });
  return scores;
}

std::vector<float> position_logits(const Model& model, std::span<const int32_t> tokens,
                                   const SharedConditioning& conditioning, const InterruptCheck& check_interrupt) {
  check_text(model, tokens);
  RunContext context(model);
  std::vector<float> all;
  all.reserve(tokens.size() * model.spec().vocab_size);
  Row row(tokens, conditioning);
  const Work work{.row = &row, .visit = [&](size_t, std::span<const float> logits) {
                    all.insert(all.end(), logits.begin(), logits.end());
                  }};
  feed_until_logits(model, context, {&work, 1}, visiting_chunk_size(model), check_interrupt);
  return all;
}

std::vector<float> cross_attention_weights(const Model& model, std::span<const int32_t> tokens,
                                           const SharedConditioning& conditioning,
                                           std::vector<std::pair<size_t, size_t>> heads, size_t positions) {
  check_text(model, tokens);
  const TunedProgram* program = model.main_graph().program();
  for (const auto& [layer, head] : heads) {
    if (!program || layer >= program->cache().cross_layers.size() ||
        head >= program->cache().cross_layers[layer].cache.kv_heads) {
      throw ArgumentError("no head ", head, " of cross-attention in layer ", layer, " runs on ortgen's kernels");
    }
  }
  if (positions == 0) throw ArgumentError("positions must be at least 1");
  CrossWeights weights{std::move(heads), tokens.size(), positions, {}};
  weights.values.resize(weights.heads.size() * tokens.size() * positions);
  RunContext context(model);
  context.record_cross_weights(&weights);
  Row row(tokens, conditioning);
  const Feed feed = {&row.cache_to_feed(model), tokens, 0};
  model.decoder().forward({&feed, 1}, context);
  return std::move(weights.values);
}

}  // namespace ortgen
