#include "ops/region.h"

namespace ortgen {

void Region::execute(Frame& frame, std::span<const float* const> input_data, float* output_data) const {
  const auto floats = [&](const Value& value) {
    return kernels::round_up(frame.rows(value) * value.width, kernels::kPanel);
  };
  size_t total = 0;
  for (const Value& buffer : buffers) total += floats(buffer);
  float* next = frame.scratch.buffers.room_for<float>(total);

  std::vector<float*>& addresses = frame.scratch.addresses;
  addresses.clear();
  for (const float* input : input_data) addresses.push_back(const_cast<float*>(input));
  for (const Value& buffer : buffers) {
    addresses.push_back(next);
    next += floats(buffer);
  }
  addresses.push_back(output_data);

  for (const auto& [operation, result] : operations)
    if (frame.rows(result) > 0) operation(frame, result);
}

}  // namespace ortgen
