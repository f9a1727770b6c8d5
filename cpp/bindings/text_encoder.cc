#include "model/text_encoder.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/gil.h"

namespace ortgen::bindings {
namespace {

std::unique_ptr<TextEncoder> make_encoder(const py::bytes& path, const py::bytes& graph, int threads,
                                          const StringMap& options, int32_t pad_id, int32_t first_position) {
  const GraphSource source = {std::string(path), std::as_bytes(std::span(std::string_view(graph)))};
  const WithoutGil released;
  return std::make_unique<TextEncoder>(source, SessionSettings{threads, {}, options}, pad_id, first_position);
}

py::array_t<float> encode_rows(const TextEncoder& encoder, const std::vector<std::vector<int32_t>>& rows) {
  TextEncoder::Output output;
  {
    const WithoutGil released;
    output = encoder.forward(rows);
  }
  return move_to_numpy(std::move(output.values), output.shape);
}

}  // namespace

void bind_text_encoder(py::module_& module) {
  py::class_<EncoderContract>(module, "EncoderContract", "What an encoder's graph declares.")
      .def_readonly("output", &EncoderContract::output, "The name of the output that is read.")
      .def_readonly("per_token", &EncoderContract::per_token, "Whether it has a vector for each token.")
      .def_readonly("width", &EncoderContract::width, "The length of a vector.")
      .def_readonly("fixed_rows", &EncoderContract::fixed_rows, "The batch size, or 0 if it is free.")
      .def_readonly("fixed_length", &EncoderContract::fixed_length, "The tokens in a row, or 0 if that is free.")
      .def_readonly("has_mask", &EncoderContract::has_mask, "Whether it takes an attention mask.");

  py::class_<TextEncoder>(module, "TextEncoder", py::release_gil_before_calling_cpp_dtor(), "A BERT-class graph.")
      .def(py::init(&make_encoder), py::arg("path"), py::arg("graph"), py::arg("threads"), py::arg("options"),
           py::arg("pad_id"), py::arg("first_position"))
      .def_property_readonly(
          "contract", [](const TextEncoder& self) { return self.contract(); }, "What the graph declares.")
      .def("forward", &encode_rows, py::arg("rows"), "The graph's output for one batch, padded on the right.");
}

}  // namespace ortgen::bindings
