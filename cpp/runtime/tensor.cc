#include "runtime/tensor.h"

#include <algorithm>

#include "runtime/errors.h"
#include "runtime/ort.h"

namespace ortgen {
namespace {

template <class T>
void convert(const void* from, size_t count, float* to) {
  const T* values = static_cast<const T*>(from);
  std::transform(values, values + count, to, [](T value) { return static_cast<float>(value); });
}

struct TypeFacts {
  ElementType type;
  const char* name;
  size_t size;
  void (*to_float)(const void*, size_t, float*);
};

template <class T>
constexpr TypeFacts facts(ElementType type, const char* name) {
  return {type, name, sizeof(T), convert<T>};
}

constexpr TypeFacts kTypes[] = {
    facts<float>(ElementType::kFloat32, "float32"),
    facts<int64_t>(ElementType::kInt64, "int64"),
    facts<int32_t>(ElementType::kInt32, "int32"),
    facts<Ort::Float16_t>(ElementType::kFloat16, "float16"),
    facts<Ort::BFloat16_t>(ElementType::kBfloat16, "bfloat16"),
    facts<double>(ElementType::kFloat64, "float64"),
    facts<uint8_t>(ElementType::kBool, "bool"),
    facts<int8_t>(ElementType::kInt8, "int8"),
    facts<int16_t>(ElementType::kInt16, "int16"),
    facts<uint8_t>(ElementType::kUint8, "uint8"),
    facts<uint16_t>(ElementType::kUint16, "uint16"),
    facts<uint32_t>(ElementType::kUint32, "uint32"),
    facts<uint64_t>(ElementType::kUint64, "uint64"),
};

const TypeFacts& facts_of(ElementType type) {
  for (const TypeFacts& entry : kTypes) {
    if (entry.type == type) return entry;
  }
  throw ModelError("tensors of ONNX element type ", static_cast<int>(type), " are not supported");
}

}  // namespace

size_t element_size(ElementType type) { return facts_of(type).size; }

const char* element_name(ElementType type) { return facts_of(type).name; }

std::optional<ElementType> element_type_named(std::string_view name) {
  for (const TypeFacts& entry : kTypes) {
    if (entry.name == name) return entry.type;
  }
  return std::nullopt;
}

size_t element_count(std::span<const int64_t> shape) {
  constexpr size_t kMost = size_t{1} << 56;
  size_t count = 1;
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(count, static_cast<size_t>(size), &count) || count > kMost) {
      throw ModelError("the model calls for a tensor of the shape ", shape_text(shape), ", which no memory can hold");
    }
  }
  return count;
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "[";
  for (int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += size < 0 ? std::string("?") : std::to_string(size);
  }
  return text + "]";
}

void convert_to_float(const void* from, ElementType type, size_t count, float* to) {
  facts_of(type).to_float(from, count, to);
}

HostTensor HostTensor::zeros(ElementType type, Shape shape) {
  std::vector<std::byte> bytes(element_count(shape) * element_size(type));
  return {type, std::move(shape), std::move(bytes)};
}

}  // namespace ortgen
