// Everything behind the ortgen nodes of one rewritten graph: packed weights, regions, threads.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ops/cache_layout.h"
#include "ops/region.h"
#include "ops/weights.h"

namespace Ort {
struct SessionOptions;
}

namespace ortgen {

class Operators;

// Built once from the compiler's output, then given to one model, whose session it must outlive.
//
// Its nodes are in the domain "ortgen", and name a region by the attribute `region`:
//   PagedRegion(plan, kv_pool, inputs...) -> [1, rows, width], in a paged graph, on the program's own threads;
//   Region([..., width]...) -> [..., width], among ONNX Runtime's nodes and on its threads.
class TunedProgram {
 public:
  // `description` is a JSON list of regions: see region_builder.h. The kernels are those that ORTGEN_ISA names, else
  // the fastest.
  TunedProgram(std::string_view description, const TensorReader& read);
  ~TunedProgram();

  const kernels::Kernels& kernels() const { return kernels_; }
  const std::vector<Region>& regions() const { return regions_; }
  const std::vector<LayerCache>& layer_caches() const { return cache_.layers; }
  // The size of 32 positions' keys and values, in all layers.
  size_t block_bytes() const { return cache_.block_bytes; }
  // Whether attention is ours, so that the graph needs the paged decoder.
  bool paged() const { return !cache_.layers.empty(); }

  void register_operators(Ort::SessionOptions& options, int threads);

 private:
  const kernels::Kernels& kernels_;
  WeightStore weights_;
  CacheLayout cache_;
  std::vector<Region> regions_;
  std::unique_ptr<Operators> operators_;
};

}  // namespace ortgen
