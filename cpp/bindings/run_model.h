// Running a model from Python, for calls that share no other state. Guarded serves those that do.
#pragma once

#include <mutex>

#include "bindings/gil.h"
#include "model/model.h"

namespace ortgen::bindings {

// Returns action(), which runs with the GIL released and the model's fork guard held.
template <class Action>
auto run_model(const Model& model, Action action) {
  const std::scoped_lock in_use(model.fork_guard());
  const WithoutGil released;
  return action();
}

}  // namespace ortgen::bindings
