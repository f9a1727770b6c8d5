#include "decoders/dense/dense_state.h"

#include "model/graph_call.h"

namespace ortgen {

DenseState::DenseState(const DecoderContract& contract, std::shared_ptr<Device> device, size_t rows,
                       std::atomic<size_t>& bytes_in_use)
    : tensors_(contract.states), device_(std::move(device)), rows_(rows), bytes_in_use_(bytes_in_use) {
  for (const StateTensor& tensor : tensors_) buffers_.push_back(device_->allocate(rows * tensor.row_bytes()));
  for (const Buffer& buffer : buffers_) bytes_in_use_ += buffer.bytes;
}

DenseState::~DenseState() {
  for (const Buffer& buffer : buffers_) bytes_in_use_ -= buffer.bytes;
}

void DenseState::zero() {
  for (size_t i = 0; i < tensors_.size(); ++i) device_->zero(pointer(i), rows_ * element_count(tensors_[i].row));
}

void DenseState::copy_row(const DenseState& source, size_t from, size_t to) {
  const RowRange range{from, to, 1};
  for (size_t i = 0; i < tensors_.size(); ++i) {
    device_->copy_rows({source.pointer(i), source.rows_, pointer(i), rows_, element_count(tensors_[i].row)},
                       {&range, 1});
  }
}

StateRun::StateRun(const DecoderContract& contract, std::shared_ptr<Device> device, std::span<const Shared> starts,
                   std::atomic<size_t>& bytes_in_use)
    : contract_(contract),
      device_(std::move(device)),
      rows_(starts.size()),
      bytes_in_use_(bytes_in_use),
      past_(starts.front()),
      present_(make_state(rows_)) {
  if (rows_ == 1 && past_) return;
  const std::shared_ptr<DenseState> gathered = make_state(rows_);
  gathered->zero();
  for (size_t row = 0; row < rows_; ++row) {
    if (starts[row]) gathered->copy_row(*starts[row], 0, row);
  }
  past_ = gathered;
}

void StateRun::bind(GraphCall& call) const {
  for (size_t i = 0; i < contract_.states.size(); ++i) {
    Shape shape = contract_.states[i].row;
    shape.insert(shape.begin(), static_cast<int64_t>(rows_));
    call.input(contract_.states[i].past, tensor_view(*device_, past_->pointer(i), shape));
    call.output(contract_.states[i].present, tensor_view(*device_, present_->pointer(i), shape));
  }
}

StateRun::Shared StateRun::result(size_t row) const {
  if (rows_ == 1) return present_;
  const std::shared_ptr<DenseState> own = make_state(1);
  own->copy_row(*present_, row, 0);
  return own;
}

std::shared_ptr<DenseState> StateRun::make_state(size_t rows) const {
  return std::make_shared<DenseState>(contract_, device_, rows, bytes_in_use_);
}

}  // namespace ortgen
