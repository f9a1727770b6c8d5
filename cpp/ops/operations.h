// The table of operations. Each kind is a dataclass of the same name in python/ortgen/tuning/operations/.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "ops/cache_layout.h"
#include "ops/region.h"
#include "ops/weights.h"

namespace ortgen {

// What an operation is built from.
struct OperationSpec {
  const nlohmann::json& fields;  // Those of its dataclass.
  std::vector<Value> reads;      // All with the same rows.
  size_t width;                  // Of its output.
  WeightLoader& weights;
  CacheLayout& cache;
  // The operations just before it that are marked `with_next`, each with its output. It computes them too.
  std::vector<std::pair<OperationSpec, Value>> joined;
};

// The sizes come from a model file, so a builder checks them, and throws ModelError.
using BuildOperation = Operation(const OperationSpec& spec);

struct OperationKind {
  enum Rows {
    kAny,       // It treats each row on its own.
    kPlanned,   // It reads the batch plan, and has a row for every token.
    kEither,    // It reads the batch plan, and has the rows of what it reads.
    kSelected,  // It reads the batch plan, and keeps the rows that need logits.
  };

  std::string_view name;
  BuildOperation* build;
  Rows rows = kAny;
};

BuildOperation build_activation, build_arithmetic, build_attention, build_columns, build_convolution,
    build_cross_attention, build_decay, build_delta_rule, build_experts, build_first_rows, build_gated_add,
    build_linear, build_norm, build_rotation, build_selection, build_tied_embedding;

inline constexpr OperationKind kOperationKinds[] = {
    {"Activation", build_activation},
    {"Arithmetic", build_arithmetic},
    {"Attention", build_attention, OperationKind::kEither},
    {"Columns", build_columns},
    {"Convolution", build_convolution, OperationKind::kPlanned},
    {"Copy", build_columns},
    {"CrossAttention", build_cross_attention, OperationKind::kPlanned},
    {"Decay", build_decay},
    {"DeltaRule", build_delta_rule, OperationKind::kPlanned},
    {"Experts", build_experts},
    {"FirstRows", build_first_rows, OperationKind::kSelected},
    {"GatedAdd", build_gated_add},
    {"Linear", build_linear},
    {"Norm", build_norm},
    {"Rotation", build_rotation, OperationKind::kPlanned},
    {"Selection", build_selection, OperationKind::kSelected},
    {"TiedEmbedding", build_tied_embedding, OperationKind::kPlanned},
};

// `fields` are those of a Norm, for rows of `width`.
kernels::NormArgs load_norm(const nlohmann::json& fields, size_t width, WeightLoader& weights);

// Of any kind of attention whose output has `width` columns.
size_t attention_head_size(size_t width, size_t heads);

// "" names none.
kernels::Activation activation_named(const std::string& name);

}  // namespace ortgen
