#include "ops/tuned_program.h"

#include <nlohmann/json.hpp>

#include "kernels/isa.h"
#include "ops/ort_operators.h"
#include "ops/region_builder.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

const kernels::Kernels& selected_kernels() {
  try {
    return kernels::selected();
  } catch (const std::invalid_argument& error) {
    throw ArgumentError(error.what());
  }
}

}  // namespace

TunedProgram::TunedProgram(std::string_view description, const TensorReader& read, size_t threads)
    : kernels_(selected_kernels()) {
  WeightLoader loader(weights_, read, threads);
  for (const nlohmann::json& region : nlohmann::json::parse(description))
    regions_.push_back(build_region(region, loader, cache_));
}

TunedProgram::~TunedProgram() = default;

void TunedProgram::register_operators(Ort::SessionOptions& options, int threads) {
  if (operators_) throw ArgumentError("a tuned program serves one model only");
  operators_ = add_operators(*this, static_cast<size_t>(std::max(threads, 1)), options);
}

void TunedProgram::run(const BatchPlan& plan, const std::function<void()>& run_session) const {
  operators_->run(plan, run_session);
}

void TunedProgram::release_scratch() const { operators_->release_scratch(); }

}  // namespace ortgen
