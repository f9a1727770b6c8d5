#include "bindings/gil.h"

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

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() {
  acquire_or_sleep([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() {
  acquire_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

WithGil::~WithGil() { PyGILState_Release(state_); }

pybind11::object call_with_tuple(pybind11::handle function, const pybind11::tuple& arguments) {
  PyObject* result = nullptr;
  acquire_or_sleep([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!result) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

void raise_if_interrupted() {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace ortgen::bindings
