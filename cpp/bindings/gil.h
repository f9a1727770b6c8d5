// Releasing and taking the GIL. Use these in place of pybind11's guards, which abort the process when a daemon thread
// asks for the GIL while the interpreter exits.
#pragma once

#include <pybind11/pybind11.h>

namespace ortgen::bindings {

// Releases the GIL for a scope. Also serves as py::call_guard<WithoutGil>().
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

// Holds the GIL for a scope, whether or not the thread had it.
class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_{};
};

// Calls Python under WithGil. The callee may let the GIL go, so the call needs the same care as taking it.
pybind11::object call_with_tuple(pybind11::handle function, const pybind11::tuple& arguments);

template <class... Arguments>
pybind11::object call_python(pybind11::handle function, const Arguments&... arguments) {
  return call_with_tuple(function, pybind11::make_tuple(arguments...));
}

// Runs pending signal handlers and throws what they raise, such as KeyboardInterrupt. Takes the GIL itself.
void raise_if_interrupted();

}  // namespace ortgen::bindings
