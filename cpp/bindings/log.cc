#include "runtime/log.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <map>
#include <optional>

#include "bindings/bindings.h"
#include "bindings/gil.h"

namespace ortgen::bindings {
namespace {

void set_options(const std::map<std::string, bool>& flags, const std::optional<std::filesystem::path>& filename) {
  // Everything that can fail comes first, so that a bad call changes nothing.
  for (const auto& [name, on] : flags) log_option_named(name);
  if (filename) set_log_file(encoded(*filename));
  for (const auto& [name, on] : flags) set_log_option(log_option_named(name), on);
}

void set_callback(const py::object& callback) {
  if (callback.is_none()) return set_log_callback(nullptr);
  // The last reference may go on a thread that does not hold the GIL.
  const std::shared_ptr<py::object> function(new py::object(callback), [](py::object* dead) {
    const WithGil gil;
    delete dead;
  });
  set_log_callback([function](const std::string& entry) {
    const WithGil gil;
    try {
      call_python(*function, py::bytes(entry).attr("decode")("utf-8", "replace"));
    } catch (py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      error.discard_as_unraisable(*function);
    }
  });
}

}  // namespace

void bind_log(py::module_& module) {
  module.def("set_log_options", set_options, py::arg("flags"), py::arg("filename"),
             "Set flags, and the file if not None.");
  module.def("set_log_callback", set_callback, py::arg("callback"), "Send each entry to a function; None for stderr.");
}

}  // namespace ortgen::bindings
