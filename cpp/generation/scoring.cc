#include "generation/scoring.h"

#include "model/model.h"
#include "model/run_context.h"
#include "runtime/errors.h"
#include "search/logprobs.h"

namespace ortgen {
namespace {

void check_text(const Model& model, std::span<const int32_t> tokens) {
  check_prompt(model, tokens);
  if (const size_t limit = model.config().context_length; tokens.size() > limit) {
    throw ArgumentError("the text has ", tokens.size(), " tokens, more than the model's context length of ", limit);
  }
}

}  // namespace

std::vector<std::vector<float>> score(const Model& model, std::span<const std::vector<int32_t>> rows,
                                      const InterruptCheck& check_interrupt) {
  for (const auto& tokens : rows) check_text(model, tokens);
  RunContext context(model);
  std::vector<std::vector<float>> scores(rows.size());
  std::vector<Row> inputs(rows.size());
  std::vector<Work> works;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (auto from_graph = model.token_logprobs(rows[i])) {
      scores[i] = std::move(*from_graph);
      continue;
    }
    inputs[i] = Row(std::span(rows[i]).first(rows[i].size() - 1));
    scores[i].resize(inputs[i].length());
    works.push_back({.row = &inputs[i], .visit = [&, i](size_t position, std::span<const float> logits) {
                       scores[i][position] = logits[rows[i][position + 1]] - log_sum_exp(logits);
                     }});
  }
  // A finished row would otherwise keep its cache, and its last chunk's logits, until all are done.
  catch_up(model, context, works, visiting_chunk_size(model), [&] {
    for (Row& row : inputs) {
      if (row.has_logits()) row = Row();
    }
    if (check_interrupt) check_interrupt();
  });
  return scores;
}

std::vector<float> position_logits(const Model& model, std::span<const int32_t> tokens,
                                   const InterruptCheck& check_interrupt) {
  check_text(model, tokens);
  RunContext context(model);
  std::vector<float> all;
  all.reserve(tokens.size() * model.config().vocab_size);
  Row row(tokens);
  const Work work{.row = &row, .visit = [&](size_t, std::span<const float> logits) {
                    all.insert(all.end(), logits.begin(), logits.end());
                  }};
  catch_up(model, context, {&work, 1}, visiting_chunk_size(model), check_interrupt);
  return all;
}

}  // namespace ortgen
