// A run whose one result is wanted on the host, as float32.
#pragma once

#include <string>
#include <vector>

#include "model/graph_inputs.h"

namespace ortgen {

class Model;
class Session;

struct FloatOutput {
  std::vector<size_t> shape;
  std::vector<float> values;
};

// `session` is one of `model`'s. It may be on any device, and its output of any type.
FloatOutput run_for_floats(const Model& model, Session& session, std::span<const NamedTensor> inputs,
                           const std::string& output);

}  // namespace ortgen
