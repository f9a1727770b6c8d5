// Whatever runs an operator's tasks: our thread pool, or ONNX Runtime's.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/kernels.h"

namespace ortgen {

class Workers {
 public:
  // Tasks must not throw.
  struct Job {
    void (*call)(void* state, size_t task);
    void* state;
    size_t tasks;
  };

  virtual ~Workers() = default;
  virtual size_t threads() const = 0;

  // Calls body(task) for each task, and returns when all are done. Neighbouring tasks tend to share a thread.
  template <class Body>
  void for_each(size_t tasks, Body body) {
    if (tasks == 1) return body(size_t{0});
    if (tasks > 1) dispatch({[](void* state, size_t task) { (*static_cast<Body*>(state))(task); }, &body, tasks});
  }

  // Calls body(row) for each row, in tasks big enough to be worth handing to another thread.
  template <class Body>
  void for_each_row(size_t rows, size_t width, Body body) {
    constexpr size_t kFloatsPerTask = 4096;
    const size_t per_task = kernels::ceil_div(kFloatsPerTask, width);
    for_each(kernels::ceil_div(rows, per_task), [&](size_t task) {
      for (size_t row = task * per_task; row < std::min(rows, (task + 1) * per_task); ++row) body(row);
    });
  }

  virtual void dispatch(const Job& job) = 0;
};

}  // namespace ortgen
