// The prompt of a text-to-text model is its source. That becomes a conditioning, and the decoder starts afresh.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "generation/generator_params.h"
#include "model/decoder.h"

namespace ortgen {

bool reads_source(const Model& model);

// One for each row of `prompts`, less its padding.
std::vector<SharedConditioning> read_sources(const GeneratorParams& params, Prompts prompts);

// Gives equal sources one conditioning for as long as a turn or the prefix cache holds it, so it is encoded once.
class SourcePool {
 public:
  SharedConditioning get(const std::shared_ptr<const Model>& model, std::span<const int32_t> source);

 private:
  static constexpr size_t kMostKept = 256;

  std::vector<std::weak_ptr<const Conditioning>> known_;  // Oldest first.
};

}  // namespace ortgen
