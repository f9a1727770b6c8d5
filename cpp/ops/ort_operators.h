// The custom operators through which ONNX Runtime calls a program's regions.
#pragma once

#include <memory>

#include "ops/tuned_program.h"

namespace ortgen {

// Must outlive the sessions that use it.
class Operators {
 public:
  virtual ~Operators() = default;
};

std::unique_ptr<Operators> add_operators(const TunedProgram& program, size_t threads, Ort::SessionOptions& options);

}  // namespace ortgen
