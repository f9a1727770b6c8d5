#include "bindings/gil.h"

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace ortgen::bindings {
namespace {

// Before 3.14, Python ends a thread that asks for the GIL during exit by unwinding its stack, which would run
// destructors that need the GIL. Such a thread sleeps here until the process is gone.
template <class Acquire>
void acquire_or_sleep(Acquire acquire) {
  try {
    acquire();
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

}  // namespace

WithoutGil::WithoutGil() {
  throw_if_locks_are_lost();
  working_.emplace(true);
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  working_.reset();
  acquire_or_sleep([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil(bool mid_pass) : paused_(std::in_place, mid_pass) {
  acquire_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

WithGil::~WithGil() {
  paused_.reset();
  PyGILState_Release(state_);
}

void raise_if_interrupted() {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace ortgen::bindings
