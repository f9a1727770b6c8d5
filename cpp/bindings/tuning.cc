// What the graph rewrite builds a TunedProgram with. None of it is public.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <map>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "kernels/isa.h"
#include "ops/expect.h"
#include "ops/steps.h"
#include "ops/tuned_program.h"

namespace ortgen::bindings {
namespace {

using namespace pybind11::literals;
using kernels::Projection;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class T>
std::span<const T> elements(const Array<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

template <class T>
std::span<const T> elements(const std::optional<Array<T>>& array) {
  return array ? elements(*array) : std::span<const T>();
}

std::vector<float> copied(std::span<const float> values) { return {values.begin(), values.end()}; }

kernels::Activation activation_named(const std::string& name) {
  using enum kernels::Activation;
  static const std::map<std::string, kernels::Activation> known{
      {"", kNone},           {"silu", kSilu}, {"gelu", kGelu}, {"gelu_tanh", kGeluTanh},
      {"sigmoid", kSigmoid}, {"tanh", kTanh}, {"relu", kRelu}};
  return known.at(name);
}

Arithmetic arithmetic(bool multiply) { return multiply ? Arithmetic::kMultiply : Arithmetic::kAdd; }

const Projection& pack_quantised(TunedProgram& program, size_t inputs, size_t outputs, int bits, size_t group_size,
                                 const Array<uint8_t>& values, const Array<float>& scales,
                                 const std::optional<Array<uint8_t>>& zero_points,
                                 const std::optional<Array<float>>& bias) {
  const QuantisedSource source{
      inputs, outputs, bits, group_size, elements(values), elements(scales), elements(zero_points)};
  const auto biases = elements(bias);
  WithoutGil unlocked;
  return program.weights().add(source, biases);
}

const Projection& pack_float(TunedProgram& program, size_t inputs, size_t outputs, bool transposed,
                             const Array<float>& values, const std::optional<Array<float>>& bias) {
  const auto weights = elements(values), biases = elements(bias);
  WithoutGil unlocked;
  return program.weights().add(weights, inputs, outputs, transposed, biases);
}

std::shared_ptr<RotaryTable> rotary_table(size_t pairs, const Array<float>& cos, const Array<float>& sin,
                                          size_t beyond) {
  expect_width("rotary pairs", pairs);
  expect_size("sines", elements(sin).size(), elements(cos).size());
  return std::make_shared<RotaryTable>(RotaryTable{pairs, copied(elements(cos)), copied(elements(sin)), beyond});
}

using Columns = std::pair<Value, size_t>;

Value attention(Routine& routine, Columns query, Columns key, Columns value, size_t heads, const LayerCache& cache,
                float scale, float softcap, size_t window, std::vector<std::shared_ptr<RotaryTable>> rotary,
                bool interleaved) {
  return add_attention(routine, {{query.first, query.second},
                                 {key.first, key.second},
                                 {value.first, value.second},
                                 heads,
                                 cache,
                                 scale,
                                 softcap,
                                 window,
                                 std::move(rotary),
                                 interleaved});
}

void bind_routine(py::module_& module) {
  py::class_<Routine>(module, "Routine", "The steps of one node. Each method adds one and returns its result.")
      .def("input", &Routine::add_input, "width"_a)
      .def("embedding", &add_embedding, "table"_a)
      .def(
          "linear",
          [](Routine& routine, Value input, const Projection& main, const std::string& activation,
             std::optional<const Projection*> multiplier, std::optional<Value> residual) {
            return add_linear(routine,
                              {input, &main, activation_named(activation), multiplier.value_or(nullptr), residual});
          },
          "input"_a, "main"_a, "activation"_a, "multiplier"_a, "residual"_a)
      .def(
          "norm",
          [](Routine& routine, Value input, const Array<float>& weight, const std::optional<Array<float>>& bias,
             float epsilon, bool centre) {
            return add_norm(routine, {input, copied(elements(weight)), copied(elements(bias)), epsilon, centre});
          },
          "input"_a, "weight"_a, "bias"_a, "epsilon"_a, "centre"_a)
      .def(
          "activation",
          [](Routine& routine, Value input, const std::string& name) {
            return add_activation(routine, input, activation_named(name));
          },
          "input"_a, "name"_a)
      .def(
          "combine",
          [](Routine& routine, bool multiply, Value left, Value right) {
            return add_arithmetic(routine, arithmetic(multiply), left, right);
          },
          "multiply"_a, "left"_a, "right"_a)
      .def(
          "combine_constant",
          [](Routine& routine, bool multiply, Value left, const Array<float>& row) {
            return add_arithmetic(routine, arithmetic(multiply), left, copied(elements(row)));
          },
          "multiply"_a, "left"_a, "row"_a)
      .def("columns", &add_columns, "input"_a, "first"_a, "width"_a)
      .def("selection", &add_selection, "input"_a)
      .def("attention", &attention, "query"_a, "key"_a, "value"_a, "heads"_a, "cache"_a, "scale"_a, "softcap"_a,
           "window"_a, "rotary"_a, "interleaved"_a);
}

}  // namespace

void bind_tuning(py::module_& module) {
  py::class_<Value>(module, "RoutineValue", "A matrix inside a routine.");
  py::class_<Projection>(module, "Projection", "A packed matrix and its bias.");
  py::class_<LayerCache>(module, "LayerCache", "One layer's place in the paged cache.");
  py::class_<RotaryTable, std::shared_ptr<RotaryTable>>(module, "RotaryTable", "Cosines and sines by position.")
      .def(py::init(&rotary_table), "pairs"_a, "cos"_a, "sin"_a, "beyond"_a);
  bind_routine(module);

  constexpr auto kOwned = py::return_value_policy::reference_internal;
  py::class_<TunedProgram, std::shared_ptr<TunedProgram>>(module, "TunedProgram",
                                                          "The weights and routines behind a rewritten graph.")
      .def(py::init<>())
      .def_property_readonly("instruction_set",
                             [](const TunedProgram& program) { return std::string(program.kernels().name); })
      .def_property_readonly(
          "paged", [](const TunedProgram& program) { return program.paged(); },
          "Whether attention is ours too, with a paged cache.")
      .def("pack_quantised", &pack_quantised, kOwned, "inputs"_a, "outputs"_a, "bits"_a, "group_size"_a, "values"_a,
           "scales"_a, "zero_points"_a, "bias"_a)
      .def("pack_float", &pack_float, kOwned, "inputs"_a, "outputs"_a, "transposed"_a, "values"_a, "bias"_a)
      .def(
          "add_routine", [](TunedProgram& program) -> Routine& { return program.add_routine(); }, kOwned)
      .def(
          "add_layer_cache",
          [](TunedProgram& program, size_t kv_heads, size_t head_size, bool half) {
            return program.add_layer_cache(kv_heads, {head_size, half});
          },
          "kv_heads"_a, "head_size"_a, "half"_a);

  module.def(
      "instruction_sets",
      [] {
        std::vector<std::string> names;
        for (const kernels::Kernels* supported : kernels::supported()) names.emplace_back(supported->name);
        return names;
      },
      "The values of ORTGEN_ISA that this CPU can run, fastest first.");
}

}  // namespace ortgen::bindings
