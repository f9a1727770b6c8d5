#include "generation/sources.h"

#include <algorithm>

#include "generation/padding.h"
#include "model/conditioning.h"
#include "model/model.h"

namespace ortgen {
namespace {

SharedConditioning condition_on(std::shared_ptr<const Model> model, std::span<const int32_t> source) {
  return std::make_shared<Conditioning>(std::move(model), HostTensor::copy_of(source, shape_of(1, source.size())));
}

}  // namespace

bool reads_source(const Model& model) { return model.spec().conditioning && model.spec().conditioning->source_limit; }

std::vector<SharedConditioning> read_sources(const GeneratorParams& params, Prompts prompts) {
  const PromptBatch batch = unpad(std::move(prompts), params.rules.options.batch_size, *params.model);
  std::vector<SharedConditioning> sources;
  for (const std::vector<int32_t>& row : batch.rows) sources.push_back(condition_on(params.model, row));
  return sources;
}

SharedConditioning SourcePool::get(const std::shared_ptr<const Model>& model, std::span<const int32_t> source) {
  for (const std::weak_ptr<const Conditioning>& entry : known_) {
    if (SharedConditioning held = entry.lock(); held && std::ranges::equal(held->source(), source)) return held;
  }
  std::erase_if(known_, [](const auto& entry) { return entry.expired(); });
  if (known_.size() == kMostKept) known_.erase(known_.begin());
  SharedConditioning made = condition_on(model, source);
  known_.push_back(made);
  return made;
}

}  // namespace ortgen
