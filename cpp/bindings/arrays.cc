#include "bindings/arrays.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <string>
#include <utility>

#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

template <class T>
using Packed = py::array_t<T, py::array::c_style | py::array::forcecast>;

std::string text_of(py::handle value) { return py::str(value); }

py::array to_array(py::handle values, std::string_view what) {
  py::array array = py::array::ensure(values);
  if (!array) throw ArgumentError(what, " must be a regular array of numbers; got a ", Py_TYPE(values.ptr())->tp_name);
  return array;
}

template <class T>
std::vector<int32_t> narrow(const py::array& array, std::string_view what) {
  const Packed<T> packed(array);
  std::vector<int32_t> tokens;
  tokens.reserve(packed.size());
  for (const T id : std::span(packed.data(), packed.size())) {
    if (!std::in_range<int32_t>(id)) throw ArgumentError(what, ": token id ", id, " does not fit in 32 bits");
    tokens.push_back(static_cast<int32_t>(id));
  }
  return tokens;
}

bool holds_whole_numbers(const py::array& array) {
  const Packed<double> packed(array);
  return std::all_of(packed.data(), packed.data() + packed.size(),
                     [](double value) { return std::abs(value) < 0x1p53 && value == std::trunc(value); });
}

std::vector<int32_t> flat_tokens(const py::array& array, std::string_view what) {
  if (array.size() == 0) return {};  // NumPy types an empty list as float64.
  if (array.dtype().kind() == 'i') return narrow<int64_t>(array, what);
  if (array.dtype().kind() == 'u') return narrow<uint64_t>(array, what);
  // Joining ids to an empty list, or to np.zeros, makes floats of them.
  if (array.dtype().kind() == 'f' && holds_whole_numbers(array)) return narrow<int64_t>(array, what);
  throw ArgumentError(what, " must be integer token ids of at most 32 bits; got ", text_of(array.dtype()), " values");
}

bool is_list(py::handle value) { return py::isinstance<py::list>(value) || py::isinstance<py::tuple>(value); }

bool is_list_of_rows(py::handle tokens) {
  if (!is_list(tokens) || py::len(tokens) == 0) return false;
  const py::object first = py::reinterpret_borrow<py::sequence>(tokens)[0];
  return is_list(first) || (py::isinstance<py::array>(first) && first.cast<py::array>().ndim() > 0);
}

TokenRows from_list_of_rows(py::handle tokens, std::string_view what) {
  TokenRows result{.is_batch = true};
  for (const py::handle row : tokens) {
    const py::array array = to_array(row, what);
    if (array.ndim() != 1) throw ArgumentError("each row of ", what, " must have rank 1; got rank ", array.ndim());
    result.rows.push_back(flat_tokens(array, what));
  }
  return result;
}

}  // namespace

TokenRows to_token_rows(py::handle tokens, std::string_view what) {
  if (is_list_of_rows(tokens)) return from_list_of_rows(tokens, what);
  const py::array array = to_array(tokens, what);
  if (array.ndim() > 2) throw ArgumentError(what, " must have rank 1 or 2; got rank ", array.ndim());
  std::vector<int32_t> flat = flat_tokens(array, what);
  if (array.ndim() < 2) return {{std::move(flat)}, false};
  TokenRows result{.is_batch = true};
  result.rows.reserve(array.shape(0));  // Empty rows cost the caller nothing, so there may be more than memory holds.
  for (py::ssize_t row = 0, width = array.shape(1); row < array.shape(0); ++row) {
    result.rows.emplace_back(flat.begin() + row * width, flat.begin() + (row + 1) * width);
  }
  return result;
}

std::vector<int32_t> to_tokens(py::handle tokens, std::string_view what) {
  TokenRows read = to_token_rows(tokens, what);
  if (read.rows.size() != 1)
    throw ArgumentError(what, " must be one row of token ids; got ", read.rows.size(), " rows");
  return std::move(read.rows[0]);
}

std::vector<float> to_floats(py::handle values, std::string_view what) {
  const py::array array = to_array(values, what);
  if (std::string_view("fiu").find(array.dtype().kind()) == std::string_view::npos) {
    throw ArgumentError(what, " must be real numbers; got ", text_of(array.dtype()), " values");
  }
  const Packed<float> packed(array);
  return {packed.data(), packed.data() + packed.size()};
}

size_t to_count(py::handle value, std::string_view what) {
  const py::ssize_t count = PyNumber_AsSsize_t(value.ptr(), nullptr);  // Clips what is too large.
  if (count >= 0) return static_cast<size_t>(count);
  PyErr_Clear();
  throw ArgumentError(what, " must be an integer of at least 0; got ", text_of(py::repr(value)));
}

HostTensor to_host_tensor(py::handle values, std::string_view what) {
  const py::array array = py::array::ensure(to_array(values, what), py::array::c_style);
  if (!array) throw std::bad_alloc();  // It was a view of more elements than memory holds.
  const std::string type_name = text_of(array.dtype());
  const std::optional<ElementType> type = element_type_named(type_name);
  if (!type) throw ArgumentError(what, " must hold numbers or booleans; got ", type_name, " values");
  const auto* bytes = static_cast<const std::byte*>(array.data());
  return {*type, Shape(array.shape(), array.shape() + array.ndim()), {bytes, bytes + array.nbytes()}};
}

py::array to_numpy(HostTensor tensor) {
  if (tensor.type == ElementType::kBfloat16) py::module_::import("ml_dtypes");  // It teaches NumPy the name.
  const std::byte* data = tensor.bytes.data();
  return {py::dtype(element_name(tensor.type)), tensor.shape, data, keep_in_capsule(std::move(tensor.bytes))};
}

}  // namespace ortgen::bindings
