#include "generation/generator.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/guarded.h"
#include "bindings/speculative_stats.h"
#include "model/adapters.h"
#include "model/conditioning.h"
#include "model/model.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;
using Self = Guarded<Generator>;

template <class T>
struct DeviceArray {
  RoamingArray<T> values;  // Nothing else holds it.
  std::vector<size_t> shape;

  // Hands the buffer over.
  py::array_t<T> to_numpy() && {
    const T* data = values.host().data();
    return py::array_t<T>(shape, data, keep_in_capsule(std::move(values)));
  }
};

template <class T>
void bind_device_array(py::module_& module, const char* name) {
  sealed_class<DeviceArray<T>>(module, name, "A snapshot of a generator's logits or tokens, which outlives it.")
      .def(
          "get_array", [](const DeviceArray<T>& self) { return copy_to_numpy<T>(self.values.host(), self.shape); },
          "A copy of the values on the host.");
}

DeviceArray<int32_t> flat(RoamingArray<int32_t> tokens) { return {tokens, {tokens.size()}}; }

DeviceArray<int32_t> device_tokens(Self& self) {
  return flat(self.keeping_gil([](Generator& generator) { return generator.next_tokens(); }));
}

DeviceArray<float> device_logits(Self& self) {
  const RoamingArray<float> logits = self.releasing_gil([](Generator& generator) { return generator.logits(); });
  const size_t vocab_size = self.unguarded().model().spec().vocab_size;
  return {logits, {logits.size() / vocab_size, 1, vocab_size}};
}

std::unique_ptr<Self> create_generator(std::shared_ptr<Model> model, GeneratorParams params) {
  if (const size_t made_for = params.model->spec().vocab_size; made_for != model->spec().vocab_size) {
    throw ArgumentError("these params were made for a model with ", made_for, " tokens; this one has ",
                        model->spec().vocab_size);
  }
  params.rules.eos_tokens = model->spec().eos_token_ids;
  params.model = std::move(model);
  return std::make_unique<Self>(std::move(params), raise_if_interrupted);
}

void append_tokens(Self& self, py::handle tokens, const std::vector<Span>& spans) {
  TokenRows read = to_token_rows(tokens, "tokens");
  self.releasing_gil(
      [&](Generator& generator) { generator.append_tokens({std::move(read.rows), read.is_batch}, spans); });
}

py::array_t<int32_t> get_sequence(Self& self, py::handle index) {
  const size_t at = to_count(index, "the sequence index");
  return flat(self.keeping_gil([&](Generator& generator) { return generator.sequence(at); })).to_numpy();
}

void rewind_to(Self& self, py::handle new_length) {
  const size_t length = to_count(new_length, "the length to rewind to");
  self.keeping_gil([&](Generator& generator) { generator.rewind_to(length); });
}

void set_logits(Self& self, py::handle logits) {
  const std::vector<float> values = to_floats(logits, "logits");
  self.releasing_gil([&](Generator& generator) { generator.set_logits(values); });
}

void set_model_input(Self& self, const std::string& name, py::handle value) {
  HostTensor tensor = to_host_tensor(value, name);
  self.keeping_gil([&](Generator& generator) { generator.set_input(name, std::move(tensor)); });
}

void set_conditionings(Self& self, const std::vector<std::shared_ptr<Conditioning>>& conditionings) {
  self.keeping_gil(
      [&](Generator& generator) { generator.set_conditionings({conditionings.begin(), conditionings.end()}); });
}

void set_runtime_option(Self& self, const std::string& key, const std::string& value) {
  const auto set = [&](Generator& generator) { generator.context().set_runtime_option(key, value); };
  // Terminating is for a pass that another thread has under way, so it cannot wait its turn.
  key == "terminate_session" ? set(self.unguarded()) : self.keeping_gil(set);
}

void set_active_adapter(Self& self, const Adapters& adapters, const std::string& name) {
  self.keeping_gil([&](Generator& generator) { generator.activate_adapter(adapters, name); });
}

template <auto method>
auto releasing_gil(Self& self) {
  return self.releasing_gil([](Generator& generator) { return (generator.*method)(); });
}

template <auto method>
auto keeping_gil(Self& self) {
  return self.keeping_gil([](Generator& generator) { return (generator.*method)(); });
}

template <auto method>
py::array named_tensor(Self& self, const std::string& name) {
  return to_numpy(self.releasing_gil([&](Generator& generator) { return (generator.*method)(name); }));
}

}  // namespace

void bind_generator(py::module_& module) {
  bind_device_array<float>(module, "DeviceArray_float");
  bind_device_array<int32_t>(module, "DeviceArray_int32");

  py::class_<Self>(module, "Generator", "The core of `ortgen.Generator`.")
      .def(py::init(&create_generator), "model"_a.none(false), "params"_a)
      .def("append_tokens", &append_tokens, "tokens"_a, "spans"_a = py::list())
      .def("compute_logits", &releasing_gil<&Generator::compute_logits>)
      .def("generate_next_token", &releasing_gil<&Generator::generate_next_token>)
      .def("is_done", &keeping_gil<&Generator::is_done>)
      .def("token_count", &keeping_gil<&Generator::token_count>)
      .def("rewind_to", &rewind_to, "new_length"_a)
      .def("snapshot_state", &keeping_gil<&Generator::snapshot_state>)
      .def("get_next_tokens", [](Self& self) { return device_tokens(self).to_numpy(); })
      .def("get_sequence", &get_sequence, "index"_a)
      .def("sequence_count", &keeping_gil<&Generator::sequence_count>)
      .def("get_logits", [](Self& self) { return device_logits(self).to_numpy(); })
      .def("set_logits", &set_logits, "logits"_a)
      .def("device_tokens", &device_tokens)
      .def("device_logits", &device_logits)
      .def("get_input", &named_tensor<&Generator::input>, "name"_a)
      .def("get_output", &named_tensor<&Generator::output>, "name"_a)
      .def("set_model_input", &set_model_input, "name"_a, "value"_a)
      .def("set_conditionings", &set_conditionings, "conditionings"_a)
      .def("set_runtime_option", &set_runtime_option, "key"_a, "value"_a)
      .def("set_active_adapter", &set_active_adapter, "adapters"_a, "name"_a)
      .def("speculative_stats", [](Self& self) { return to_dict(keeping_gil<&Generator::speculative_stats>(self)); });
}

}  // namespace ortgen::bindings
