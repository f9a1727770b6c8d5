// A model whose one graph turns an image's pixels into features.
#pragma once

#include <map>
#include <string>

#include "model/float_output.h"

namespace ortgen {

// `tensors` are float32 or int64, and are given the types and ranks that the graph declares; it need not take them all.
// The result is the output of that name, or else the first. Throws ModelError if the graph has another input.
FloatOutput run_tower(const Model& model, const std::map<std::string, HostTensor>& tensors, const std::string& output);

}  // namespace ortgen
