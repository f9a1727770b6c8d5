// Everything behind the ortgen nodes of one rewritten graph: packed weights, routines, threads.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "ops/attention_step.h"
#include "ops/routine.h"
#include "ops/weight_store.h"

namespace Ort {
struct SessionOptions;
}

namespace ortgen {

class Operators;

// Built once by the graph rewrite, then given to one model, whose session it must outlive.
//
// Its nodes are in the domain "ortgen", and name a routine by the attribute `routine`:
//   Layer(plan, kv_pool, inputs...) -> [1, rows, width], in a paged graph, on the program's own threads;
//   Rows([..., width]) -> [..., width], among ONNX Runtime's nodes and on its threads.
class TunedProgram {
 public:
  // Uses the kernels that ORTGEN_ISA names, else the fastest.
  TunedProgram();
  ~TunedProgram();

  WeightStore& weights() { return weights_; }
  Routine& add_routine() { return routines_.emplace_back(); }
  LayerCache add_layer_cache(size_t kv_heads, kernels::PageFormat format);

  const kernels::Kernels& kernels() const { return kernels_; }
  const std::deque<Routine>& routines() const { return routines_; }
  const std::vector<LayerCache>& layer_caches() const { return layer_caches_; }
  // The size of 32 positions' keys and values, in all layers.
  size_t block_bytes() const { return block_bytes_; }
  // Whether attention is ours, so that the graph needs the paged decoder.
  bool paged() const { return !layer_caches_.empty(); }

  void register_operators(Ort::SessionOptions& options, int threads);

 private:
  const kernels::Kernels& kernels_;
  WeightStore weights_;
  std::deque<Routine> routines_;
  std::vector<LayerCache> layer_caches_;
  size_t block_bytes_ = 0;
  std::unique_ptr<Operators> operators_;
};

}  // namespace ortgen
