#include "ops/tuned_program.h"

#include "kernels/isa.h"
#include "ops/expect.h"
#include "ops/operators.h"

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

TunedProgram::TunedProgram() : kernels_(selected_kernels()) {}

TunedProgram::~TunedProgram() = default;

LayerCache TunedProgram::add_layer_cache(size_t kv_heads, kernels::PageFormat format) {
  expect_width("kv_num_heads", kv_heads);
  expect_width("head size", format.head_size);
  const LayerCache cache{block_bytes_, kv_heads, format};
  block_bytes_ = cache.page_offset(kv_heads);
  return layer_caches_.emplace_back(cache);
}

void TunedProgram::register_operators(Ort::SessionOptions& options, int threads) {
  if (operators_) throw ArgumentError("a tuned program serves one model only");
  operators_ = add_operators(*this, static_cast<size_t>(std::max(threads, 1)), options);
}

}  // namespace ortgen
