// The recurrent state of a dense graph, which takes it as tensors of [batch, ...] and gives new ones.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "decoders/dense/decoder_contract.h"
#include "runtime/device.h"

namespace ortgen {

class GraphCall;

// A buffer for each of the contract's state tensors. Its memory is counted in `bytes_in_use`.
class DenseState {
 public:
  DenseState(const DecoderContract& contract, std::shared_ptr<Device> device, size_t rows,
             std::atomic<size_t>& bytes_in_use);
  DenseState(const DenseState&) = delete;
  ~DenseState();

  void zero();
  void copy_row(const DenseState& source, size_t from, size_t to);
  DevicePointer pointer(size_t tensor) const { return {buffers_[tensor].data(), tensors_[tensor].type}; }

 private:
  const std::vector<StateTensor>& tensors_;
  const std::shared_ptr<Device> device_;
  const size_t rows_;
  std::atomic<size_t>& bytes_in_use_;
  std::vector<Buffer> buffers_;
};

// The states before and after one run. A batch of one uses its sequence's own buffers; a larger one gathers them.
class StateRun {
 public:
  using Shared = std::shared_ptr<const DenseState>;

  // `starts` are by row, and null for zeros.
  StateRun(const DecoderContract& contract, std::shared_ptr<Device> device, std::span<const Shared> starts,
           std::atomic<size_t>& bytes_in_use);

  void bind(GraphCall& call) const;
  // After the run has succeeded.
  Shared result(size_t row) const;

 private:
  std::shared_ptr<DenseState> make_state(size_t rows) const;

  const DecoderContract& contract_;
  const std::shared_ptr<Device> device_;
  const size_t rows_;
  std::atomic<size_t>& bytes_in_use_;
  Shared past_, present_;
};

}  // namespace ortgen
