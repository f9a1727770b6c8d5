// The core's exceptions. The bindings raise each as its namesake in ortgen/_errors.py, and Ort::Exception as
// OrtException.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace ortgen {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// A bad argument or a call out of order. The message names the value and the limit.
struct ArgumentError : std::runtime_error {
  template <class... Parts>
  explicit ArgumentError(const Parts&... parts) : std::runtime_error(concat(parts...)) {}
};

// A model that is missing, damaged or not supported.
struct ModelError : ArgumentError {
  using ArgumentError::ArgumentError;
};

// A sequence that is longer than the graph's tables, though not than the config's context length.
struct PositionError : ModelError {
  using ModelError::ModelError;
};

}  // namespace ortgen
