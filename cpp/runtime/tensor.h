// Tensors as plain data, for code that should not include ONNX Runtime's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ortgen {

// The values are ONNX's.
enum class ElementType : int {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

template <class T>
inline constexpr ElementType kElementType = ElementType::kUndefined;
template <>
inline constexpr ElementType kElementType<float> = ElementType::kFloat32;
template <>
inline constexpr ElementType kElementType<int32_t> = ElementType::kInt32;
template <>
inline constexpr ElementType kElementType<int64_t> = ElementType::kInt64;

using Shape = std::vector<int64_t>;

template <class... Sizes>
Shape shape_of(Sizes... sizes) {
  return {static_cast<int64_t>(sizes)...};
}

// Throws ModelError for a type that is not listed above.
size_t element_size(ElementType type);
// NumPy's name for the type, such as "float32".
const char* element_name(ElementType type);
std::optional<ElementType> element_type_named(std::string_view name);
// Whether it is a type in which graphs take token ids and positions.
inline bool is_index_type(ElementType type) { return type == ElementType::kInt32 || type == ElementType::kInt64; }
// Throws ModelError for a count so large that its size in bytes might overflow.
size_t element_count(std::span<const int64_t> shape);
// Such as "[1, 3, ?]", where a negative size is unknown.
std::string shape_text(std::span<const int64_t> shape);
// Converts `count` numbers of any listed type.
void convert_to_float(const void* from, ElementType type, size_t count, float* to);

// A row-major tensor on the host that owns its bytes.
struct HostTensor {
  ElementType type = ElementType::kFloat32;
  Shape shape;
  std::vector<std::byte> bytes;

  // A zero-filled tensor.
  static HostTensor zeros(ElementType type, Shape shape);

  // `values` fill `shape`. T is float, int32_t or int64_t.
  template <class T>
  static HostTensor copy_of(std::span<const T> values, Shape shape) {
    const auto raw = std::as_bytes(values);
    return {kElementType<T>, std::move(shape), {raw.begin(), raw.end()}};
  }
};

// An input or output as a graph declares it.
struct TensorInfo {
  std::string name;
  ElementType type = ElementType::kUndefined;
  Shape shape;  // -1 where the size is free. Empty for a scalar or an unknown rank.
};

}  // namespace ortgen
