#include "model/text_encoder.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "bindings/run_model.h"
#include "model/model.h"

namespace ortgen::bindings {
namespace {

using Rows = std::vector<std::vector<int32_t>>;

std::unique_ptr<TextEncoder> make_encoder(std::shared_ptr<Model> model, int32_t first_position) {
  const WithoutGil released;
  return std::make_unique<TextEncoder>(std::move(model), first_position);
}

py::array_t<float> encode_rows(const TextEncoder& encoder, const Rows& rows, const Rows& types) {
  FloatOutput output = run_model(encoder.model(), [&] { return encoder.forward(rows, types); });
  return move_to_numpy(std::move(output.values), output.shape);
}

}  // namespace

void bind_text_encoder(py::module_& module) {
  py::class_<EncoderShape>(module, "EncoderShape", "What an encoder's graph declares.")
      .def_readonly("output", &EncoderShape::output, "The name of the output that is read.")
      .def_readonly("per_token", &EncoderShape::per_token, "Whether it has a vector for each token.")
      .def_readonly("width", &EncoderShape::width, "The length of a vector.")
      .def_readonly("fixed_rows", &EncoderShape::fixed_rows, "The batch size, or 0 if it is free.")
      .def_readonly("fixed_length", &EncoderShape::fixed_length, "The tokens in a row, or 0 if that is free.")
      .def_readonly("has_mask", &EncoderShape::has_mask, "Whether it takes an attention mask.");

  py::class_<TextEncoder>(module, "TextEncoder", py::release_gil_before_calling_cpp_dtor(), "A BERT-class graph.")
      .def(py::init(&make_encoder), py::arg("model").none(false), py::arg("first_position"))
      .def_property_readonly(
          "shape", [](const TextEncoder& self) { return self.shape(); }, "What the graph declares.")
      .def("forward", &encode_rows, py::arg("rows"), py::arg("types"),
           "The graph's output for one batch, padded on the right. `types` has any rows' token types.");
}

}  // namespace ortgen::bindings
