#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/run_model.h"
#include "model/conditioning.h"
#include "model/model.h"
#include "model/tower.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;
using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;

std::shared_ptr<Embeddings> make_embeddings(const Floats& values, size_t grid_width, bool bidirectional) {
  return std::make_shared<Embeddings>(std::vector(values.data(), values.data() + values.size()), values.shape(0),
                                      grid_width, bidirectional);
}

py::array_t<float> run_tower_on(const Model& model, const std::map<std::string, py::object>& arrays,
                                const std::string& name) {
  std::map<std::string, HostTensor> tensors;
  for (const auto& [input, array] : arrays) tensors.emplace(input, to_host_tensor(array, input));
  FloatOutput output = run_model(model, [&] { return run_tower(model, tensors, name); });
  return move_to_numpy(std::move(output.values), output.shape);
}

}  // namespace

void bind_images(py::module_& module) {
  py::class_<Embeddings, std::shared_ptr<Embeddings>>(module, "Embeddings", "An image's features, [tokens, width].")
      .def(py::init(&make_embeddings), "values"_a, "grid_width"_a, "bidirectional"_a)
      .def_property_readonly("bytes", [](const Embeddings& self) { return self.bytes(); });

  py::class_<Span>(module, "Span", "Embeddings that stand in for the tokens from `start` on.")
      .def(py::init(
               [](size_t start, std::shared_ptr<Embeddings> embeddings) { return Span{start, std::move(embeddings)}; }),
           "start"_a, "embeddings"_a.none(false));

  module.def(
      "with_spans",
      [](std::shared_ptr<Model> model, std::vector<Span> spans, std::optional<const Conditioning*> adapter) {
        return std::make_shared<Conditioning>(std::move(model), Spans(std::move(spans)), adapter.value_or(nullptr));
      },
      "model"_a.none(false), "spans"_a, "adapter"_a = py::none(), "The conditioning of a prompt that has images.");
  module.def("run_tower", &run_tower_on, "model"_a, "tensors"_a, "output"_a, "One run of a vision graph.");
}

}  // namespace ortgen::bindings
