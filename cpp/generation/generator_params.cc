#include "generation/generator_params.h"

#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {

GeneratorParams::GeneratorParams(std::shared_ptr<const Model> for_model) : model(std::move(for_model)) {
  rules.options.max_length = model->spec().context_length;
  rules.eos_tokens = model->spec().eos_token_ids;
}

void GeneratorParams::check() const {
  const SearchOptions& options = rules.options;
  if (const size_t limit = model->spec().context_length; options.max_length == 0 || options.max_length > limit) {
    throw ArgumentError(
        "max_length must be between 1 and the model's context length of ", limit, "; got ", options.max_length,
        options.max_length == 0 ? ""
                                : concat(". max_length (", options.max_length,
                                         ") cannot be greater than model context_length (", limit, ")"));
  }
  options.check();
  speculative.check(*model);
  if (options.num_beams > 1 && (rules.grammar || speculative.enabled())) {
    throw ArgumentError(rules.grammar ? "guidance" : "speculation",
                        " needs num_beams=1; got num_beams=", options.num_beams);
  }
}

}  // namespace ortgen
