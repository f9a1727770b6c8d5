// The one copy of a tuned model's weights, and reading them into it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "kernels/kernels.h"
#include "ops/mapped_memory.h"
#include "ops/shared_threads.h"

namespace ortgen {

// Weights lie in the order they are allocated, which is the order of use.
class WeightStore {
 public:
  // Zeros, aligned and padded to 64 bytes, that live as long as the store.
  std::byte* allocate(size_t bytes);

 private:
  std::deque<MappedMemory> chunks_;
  size_t used_ = 0;  // Of the last chunk.
};

// A tensor of the model file, in memory for as long as this is held.
struct SourceTensor {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  template <class T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

// A program's description refers to tensors by number.
using TensorReader = std::function<SourceTensor(size_t reference)>;

// Reads what a description refers to, holding the file's form of only one matrix at a time. What is asked for twice is
// stored once. Sizes that disagree throw ModelError.
class WeightLoader {
 public:
  WeightLoader(WeightStore& store, TensorReader read, size_t threads)
      : store_(store), read_(std::move(read)), threads_(shared_threads(threads)) {}

  // Empty if `reference` is null.
  std::span<const float> floats(const nlohmann::json& reference);
  // `fields` are those of a Matrix, or of a Projection, in python/ortgen/tuning/operations/products.py.
  kernels::Matrix matrix(const nlohmann::json& fields);
  kernels::Projection projection(const nlohmann::json& fields);

 private:
  void pack_float(const nlohmann::json& fields, kernels::Matrix& matrix);
  void pack_quantised(const nlohmann::json& fields, kernels::Matrix& matrix);
  template <class Weights>
  void pack(const Weights& weights, kernels::Matrix& matrix);

  WeightStore& store_;
  const TensorReader read_;
  const std::shared_ptr<SharedThreads> threads_;
  std::map<size_t, std::span<const float>> floats_;
  std::map<std::string, kernels::Matrix> matrices_;  // By their fields, as text.
};

}  // namespace ortgen
