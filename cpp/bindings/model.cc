#include "model/model.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <mutex>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "decoders/make_decoder.h"
#include "model/adapters.h"
#include "model/conditioning.h"
#include "ops/low_rank.h"
#include "ops/tuned_program.h"
#include "runtime/session.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;

// Fills a struct from the attributes of the Python dataclass of the same name.
struct Reader {
  py::object source;

  template <class T>
  const Reader& operator()(const char* name, T& member) const {
    member = source.attr(name).cast<T>();
    return *this;
  }
  Reader operator[](const char* name) const { return {source.attr(name)}; }
  explicit operator bool() const { return !source.is_none(); }
};

// Valid while the bytes object lives.
std::span<const std::byte> span_of(py::handle bytes) {
  return std::as_bytes(std::span(bytes.cast<std::string_view>()));
}

SessionSettings read_session(const Reader& read) {
  SessionSettings settings;
  read("threads", settings.threads)("options", settings.options);
  for (const py::handle entry : read["providers"].source) {
    Provider& provider = settings.providers.emplace_back();
    Reader{py::reinterpret_borrow<py::object>(entry)}("name", provider.name)("options", provider.options)(
        "hardware", provider.hardware);
  }
  return settings;
}

ConditioningSpec read_conditioning(const Reader& read) {
  ConditioningSpec spec;
  std::vector<std::pair<std::string, std::string>> links;
  read("kind", spec.kind)("remedy", spec.remedy)("input", spec.input)("links", links);
  read("source_limit", spec.source_limit)("source_mask", spec.source_mask)("start_token", spec.start_token);
  for (const auto& [output, input] : links) spec.links.push_back({output, input});
  return spec;
}

ModelSpec read_spec(const Reader& read) {
  ModelSpec spec;
  read("vocab_size", spec.vocab_size)("context_length", spec.context_length)("run_options", spec.run_options);
  read("layers", spec.layers)("kv_heads", spec.kv_heads)("head_size", spec.head_size);
  read["tokens"]("pad", spec.pad_token_id)("eos", spec.eos_token_ids);
  TensorNames& names = spec.names;
  const Reader name = read["names"];
  name("input_ids", names.input_ids)("attention_mask", names.attention_mask)("position_ids", names.position_ids);
  name("token_type_ids", names.token_type_ids)("logits", names.logits)("past", names.past)("present", names.present);
  name("inputs_embeds", names.inputs_embeds)("past_key", names.past_key)("past_value", names.past_value);
  name("present_key", names.present_key)("present_value", names.present_value);
  std::vector<std::pair<std::string, std::string>> states;
  read("states", states)("recurrent_layers", spec.recurrent_layers);
  for (const auto& [past, present] : states) spec.states.push_back({past, present});
  spec.session = read_session(read["session"]);
  if (const Reader conditioning = read["conditioning"]) spec.conditioning = read_conditioning(conditioning);
  return spec;
}

PreparedGraph read_graph(const Reader& read) {
  PreparedGraph graph;
  read("path", graph.source.path)("program", graph.program);
  graph.source.bytes = span_of(read["data"].source);
  for (const auto& [name, bytes] : read["external"].source.cast<py::dict>()) {
    graph.source.external_files[name.cast<std::string>()] = span_of(bytes);
  }
  GraphTraits& traits = graph.traits;
  read("attends_by_length", traits.attends_by_length)("cache_in_place", traits.cache_in_place);
  read("shares_conditioning", traits.shares_conditioning)("rotary_switch_length", traits.rotary_switch_length);
  read("scales_per_run", traits.scales_per_run);

  read("pages_on_device", traits.pages_on_device)("captures_steps", traits.captures_steps);
  if (const Reader limit = read["position_limit"]) {
    traits.position_limit.emplace();
    limit("positions", traits.position_limit->positions)("cause", traits.position_limit->cause);
  }
  return graph;
}

std::shared_ptr<Model> make_model(py::object spec, const std::map<std::string, py::object>& graphs) {
  ModelSpec own_spec = read_spec({std::move(spec)});
  std::map<std::string, PreparedGraph> prepared;
  for (const auto& [name, graph] : graphs) prepared.emplace(name, read_graph({graph}));

  static ForkGuard loading;  // ONNX Runtime takes locks of the whole process to make a session.
  const std::scoped_lock in_use(loading);
  const WithoutGil released;
  auto model = std::make_shared<Model>(std::move(own_spec), prepared);
  model->exchange_decoder(make_decoder(*model));
  return model;
}

std::shared_ptr<Conditioning> make_conditioning(std::shared_ptr<Model> model, py::handle features) {
  return std::make_shared<Conditioning>(std::move(model), to_host_tensor(features, "the features"));
}

}  // namespace

void bind_model(py::module_& module) {
  const py::call_guard<WithoutGil> without_gil;
  py::class_<ForkGuard>(module, "ForkGuard", "Entering it raises in a process that was forked while it was entered.")
      .def(py::init<>())
      .def("__enter__", [](ForkGuard& self) { self.lock(); })
      .def("__exit__", [](ForkGuard& self, py::handle, py::handle, py::handle) { self.unlock(); });

  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::release_gil_before_calling_cpp_dtor(),
                                            "The sessions and the decoder of a `ModelSpec` and its `PreparedGraph`s.")
      .def(py::init(&make_model), "spec"_a, "graphs"_a)
      .def_property_readonly("device_type", [](const Model& model) { return model.device_type(); })
      .def("operators_left_to_cpu", [](const Model& model) { return model.session().operators_left_to_cpu(); })
      .def_property_readonly("pass_tokens",
                             [](const Model& model) { return model.decoder().cache_costs().pass_tokens; });

  py::class_<Conditioning, std::shared_ptr<Conditioning>>(module, "Conditioning", "An encoder's input, or an adapter.")
      .def(py::init(&make_conditioning), "model"_a.none(false), "features"_a)
      .def_static(
          "of_adapter",
          [](std::shared_ptr<Model> model, std::shared_ptr<LowRankAdapter> adapter) {
            return std::make_shared<Conditioning>(std::move(model), std::move(adapter));
          },
          "model"_a.none(false), "adapter"_a.none(false));

  py::class_<Adapters, std::shared_ptr<Adapters>>(module, "Adapters", py::release_gil_before_calling_cpp_dtor(),
                                                  "The core of `ortgen.Adapters`.")
      .def(py::init<std::shared_ptr<Model>>(), "model"_a.none(false))
      .def(
          "load",
          [](Adapters& self, const std::filesystem::path& path, const std::string& name) {
            self.load(encoded(path), name);
          },
          "path"_a, "name"_a, without_gil)
      .def(
          "add",
          [](Adapters& self, std::shared_ptr<Conditioning> adapter, const std::string& name) {
            self.add(std::move(adapter), name);
          },
          "adapter"_a.none(false), "name"_a)
      .def("unload", &Adapters::unload, "name"_a, without_gil);
}

}  // namespace ortgen::bindings
