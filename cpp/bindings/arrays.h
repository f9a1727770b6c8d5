// Conversions between NumPy and the core. Everything is copied or moved, so neither side can change the other's data.
#pragma once

#include <pybind11/numpy.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/tensor.h"

namespace ortgen::bindings {

namespace py = pybind11;

struct TokenRows {
  std::vector<std::vector<int32_t>> rows;
  bool is_batch;  // False when the caller gave one flat row.
};

// Reads token ids from an integer array of any type and strides (a Tensor is one), a list, or a list of rows, which
// may differ in length. Throws ArgumentError, naming `what`, for floats, a rank above 2 or a value beyond int32.
TokenRows to_token_rows(py::handle tokens, std::string_view what);

// The same for a single row: a scalar, [S] or [1, S].
std::vector<int32_t> to_tokens(py::handle tokens, std::string_view what);

// Reads real numbers of any shape, in C order.
std::vector<float> to_floats(py::handle values, std::string_view what);

// Reads an integer of any type that is not negative.
size_t to_count(py::handle value, std::string_view what);

HostTensor to_host_tensor(py::handle values, std::string_view what);
py::array to_numpy(HostTensor tensor);

// What a NumPy array holds to keep `buffer` alive. Moving a buffer must leave its data where it is.
template <class Buffer>
py::capsule keep_in_capsule(Buffer buffer) {
  auto owned = std::make_unique<Buffer>(std::move(buffer));
  py::capsule capsule(owned.get(), [](void* held) { delete static_cast<Buffer*>(held); });
  owned.release();
  return capsule;
}

// A new array holding a copy of `values`; flat unless `shape` is given.
template <class T>
py::array_t<T> copy_to_numpy(std::span<const T> values, std::vector<size_t> shape = {}) {
  if (shape.empty()) shape = {values.size()};
  return py::array_t<T>(shape, values.data());
}

// An array that takes over the buffer of `values`; flat unless `shape` is given.
template <class T>
py::array_t<T> move_to_numpy(std::vector<T> values, std::vector<size_t> shape = {}) {
  if (shape.empty()) shape = {values.size()};
  const T* data = values.data();
  return py::array_t<T>(shape, data, keep_in_capsule(std::move(values)));
}

}  // namespace ortgen::bindings
