#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "runtime/ort.h"
#include "runtime/provider_device.h"
#include "runtime/providers.h"

namespace ortgen::bindings {

void bind_devices(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  module.def(
      "load_ort", [](const std::filesystem::path& library) { return load_ort(encoded(library)), ort_version(); },
      py::arg("library"), without_gil, "Load ONNX Runtime, unless it is loaded, and return its version.");
  module.def("provider_names", provider_names, without_gil, "The providers built in or registered.");
  module.def(
      "probe_provider", [](const std::string& name, const StringMap& options) { open_device({name, options}); },
      py::arg("name"), py::arg("options"), without_gil, "Raise unless the provider can run a small graph.");
  module.def(
      "register_provider_library",
      [](const std::string& name, const std::filesystem::path& path) {
        register_provider_library(name, encoded(path));
      },
      py::arg("name"), py::arg("path"), without_gil, "Load a plugin provider.");
  module.def("unregister_provider_library", unregister_provider_library, py::arg("name"), without_gil,
             "Unload a plugin provider.");
}

}  // namespace ortgen::bindings
