// The custom operators through which ONNX Runtime calls a program's regions.
#pragma once

#include <functional>
#include <memory>

#include "ops/tuned_program.h"

namespace ortgen {

// Must outlive the sessions that use it.
class Operators {
 public:
  virtual ~Operators() = default;
  // See TunedProgram.
  virtual void run(const BatchPlan& plan, const std::function<void()>& run_session) = 0;
  virtual void release_scratch() = 0;
};

std::unique_ptr<Operators> add_operators(const TunedProgram& program, size_t threads, Ort::SessionOptions& options);

}  // namespace ortgen
