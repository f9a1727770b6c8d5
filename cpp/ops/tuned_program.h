// Everything behind the ortgen nodes of one rewritten graph: packed weights, regions, threads.
#pragma once

#include <functional>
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
//   PagedRegion(inputs...) -> [1, rows, width], in a graph that is run with a batch plan, on the program's own threads;
//   Region([..., width]...) -> [..., width], among ONNX Runtime's nodes and on its threads;
//   EncoderRegion(mask, [segments, rows, width]...) -> [segments, rows, width], likewise, for attention that has no
//     cache. The rows that the mask marks as padding are not computed, and become zeros; an empty mask marks none.
//     If it keeps one row of each segment, it gives [segments, width].
class TunedProgram {
 public:
  // `description` is a JSON list of regions: see region_builder.h. The kernels are those that ORTGEN_ISA names, else
  // the fastest. `threads` pack the weights.
  TunedProgram(std::string_view description, const TensorReader& read, size_t threads);
  ~TunedProgram();

  const kernels::Kernels& kernels() const { return kernels_; }
  const std::vector<Region>& regions() const { return regions_; }
  const CacheLayout& cache() const { return cache_; }
  // Whether the graph remembers earlier tokens, so that the paged decoder runs its session, through `run`.
  bool paged() const { return !cache_.layers.empty() || cache_.state_bytes > 0; }

  // The adapter of every sequence that has none of its own; may be null. It is set before the first run.
  const LowRankAdapter* default_adapter() const { return default_adapter_.get(); }
  void set_default_adapter(std::shared_ptr<const LowRankAdapter> adapter) { default_adapter_ = std::move(adapter); }

  void register_operators(Ort::SessionOptions& options, int threads);
  // Calls `run_session`, during which the nodes follow `plan`. Callers on several threads take turns.
  void run(const BatchPlan& plan, const std::function<void()>& run_session) const;
  // Gives back the memory that runs work in. The next takes what it needs.
  void release_scratch() const;

 private:
  const kernels::Kernels& kernels_;
  WeightStore weights_;
  CacheLayout cache_;
  std::vector<Region> regions_;
  std::shared_ptr<const LowRankAdapter> default_adapter_;
  std::unique_ptr<Operators> operators_;
};

}  // namespace ortgen
