#include "model/model.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "model/adapters.h"
#include "model/whisper_parts.h"
#include "ops/tuned_program.h"

namespace ortgen::bindings {
namespace {

std::span<const std::byte> span_of(const py::bytes& bytes) { return std::as_bytes(std::span(std::string_view(bytes))); }

std::shared_ptr<Model> make_model(const std::string& config, const std::filesystem::path& path, const py::bytes& graph,
                                  const std::map<std::string, py::bytes>& external_files, const GraphTraits& traits,
                                  const std::optional<std::shared_ptr<TunedProgram>>& program,
                                  std::optional<const WhisperParts*> whisper) {
  GraphSource source = {path, span_of(graph)};
  for (const auto& [name, bytes] : external_files) source.external_files[name] = span_of(bytes);
  const WithoutGil released;
  return std::make_shared<Model>(Config::parse(config), source, traits, program.value_or(nullptr),
                                 whisper.value_or(nullptr));
}

template <class T>
auto config_value(T Config::* member) {
  return [member](const Model& model) { return model.config().*member; };
}

}  // namespace

void bind_model(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  py::class_<PositionLimit>(module, "PositionLimit", "The positions that a graph has, and why there are no more.")
      .def(py::init([](size_t positions, const py::bytes& cause) { return PositionLimit{positions, cause}; }),
           py::arg("positions"), py::arg("cause"));
  py::class_<GraphTraits>(module, "GraphTraits", "What the loader found among a graph's nodes.")
      .def(py::init<bool, bool, size_t, std::optional<PositionLimit>>(), py::arg("attends_by_length"),
           py::arg("cache_in_place"), py::arg("rotary_switch_length"), py::arg("position_limit"));

  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::release_gil_before_calling_cpp_dtor(),
                                            "A loaded model.")
      .def(py::init(&make_model), py::arg("config"), py::arg("path"), py::arg("graph"), py::arg("external_files"),
           py::arg("traits"), py::arg("program"), py::arg("whisper"))
      .def_static(
          "_check_config", [](const std::string& config) { Config::parse(config); }, py::arg("config"))
      .def_property_readonly("type", config_value(&Config::type), "The config's model type, such as 'llama'.")
      .def_property_readonly(
          "device_type", [](const Model& model) { return model.device_type(); },
          "'CPU', 'CUDA', 'DirectML', 'WebGPU' or another provider.")
      .def_property_readonly("vocab_size", config_value(&Config::vocab_size), "The number of logits at each position.")
      .def_property_readonly("context_length", config_value(&Config::context_length), "The longest sequence allowed.")
      .def_property_readonly("bos_token_id", config_value(&Config::bos_token_id), "The id that begins a text.")
      .def_property_readonly("pad_token_id", config_value(&Config::pad_token_id), "The id that fills out a batch.")
      .def_property_readonly("eos_token_ids", config_value(&Config::eos_token_ids), "The ids that end a text.")
      .def_property_readonly(
          "_cache_bytes", [](const Model& model) { return model.decoder().cache_bytes_in_use(); },
          "The KV cache memory that live sequences hold.");

  py::class_<Adapters, std::shared_ptr<Adapters>>(module, "Adapters", py::release_gil_before_calling_cpp_dtor(),
                                                  "LoRA adapters for one model.")
      .def(py::init<std::shared_ptr<Model>>(), py::arg("model").none(false))
      .def(
          "_load",
          [](Adapters& self, const std::filesystem::path& path, const std::string& name) { self.load(path, name); },
          py::arg("path"), py::arg("name"), without_gil)
      .def("unload", &Adapters::unload, py::arg("name"), without_gil,
           "Free an adapter. Raises if the name is unknown or a generator has it active.");
}

}  // namespace ortgen::bindings
