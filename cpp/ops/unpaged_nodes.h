// Our nodes that run among ONNX Runtime's, on its threads: two pools would spin on the same cores.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "ops/region.h"
#include "runtime/ort.h"

namespace ortgen {

// The data of a node's inputs from `first` on, which must be the region's, with `rows` rows each.
std::vector<const float*> region_inputs(const Region& region, Ort::KernelContext context, size_t rows,
                                        size_t first = 0);

// What one session's nodes share. Runs may overlap, as they can without us: each takes scratch memory of its own.
class UnpagedNodes {
 public:
  UnpagedNodes(const kernels::Kernels& kernels, size_t threads) : kernels_(kernels), threads_(threads) {}

  // A Region node and an EncoderRegion node: see TunedProgram.
  void compute_rows(const Region& region, Ort::KernelContext context);
  void compute_segments(const Region& region, Ort::KernelContext context);
  void release_scratch();

 private:
  struct Memory {
    Scratch scratch;
    MappedMemory stripped;  // The inputs, less their padding.
  };
  // It goes back to `idle_` when it is dropped.
  std::shared_ptr<Memory> borrow_memory();

  const kernels::Kernels& kernels_;
  const size_t threads_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Memory>> idle_;
};

}  // namespace ortgen
