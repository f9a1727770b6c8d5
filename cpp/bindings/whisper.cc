// What loading and Transcriber hand the core for Whisper. None of it is public.
#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "model/model.h"
#include "model/whisper_clip.h"
#include "model/whisper_parts.h"
#include "ops/tuned_program.h"
#include "search/whisper_rules.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;

WhisperSource make_source(const py::bytes& path, const py::bytes& graph,
                          const std::map<std::string, py::bytes>& external_files,
                          const std::optional<std::shared_ptr<TunedProgram>>& program) {
  return {path, graph, {external_files.begin(), external_files.end()}, program.value_or(nullptr)};
}

std::shared_ptr<Clip> make_clip(std::shared_ptr<Model> model, const py::array_t<float, py::array::c_style>& features) {
  return std::shared_ptr<Clip>(new Clip{std::move(model), to_host_tensor(features, "the audio features")});
}

}  // namespace

void bind_whisper_parts(py::module_& module) {
  using Text = std::string;
  py::class_<WhisperSource>(module, "WhisperSource", "One graph of a Whisper model.")
      .def(py::init(&make_source), "path"_a, "graph"_a, "external_files"_a, "program"_a);
  py::class_<WhisperNames>(module, "WhisperNames", "The tensors that a text model lacks.")
      .def(py::init<Text, Text, Text, Text, Text, Text>(), "features"_a, "hidden_states"_a, "cross_past_key"_a,
           "cross_past_value"_a, "cross_present_key"_a, "cross_present_value"_a);
  py::class_<WhisperParts>(module, "WhisperParts", "What a Whisper model has besides the graph that decodes.")
      .def(py::init<std::optional<WhisperSource>, std::optional<WhisperSource>, WhisperNames, bool>(), "encoder"_a,
           "opener"_a, "names"_a, "shares_cross"_a);
  py::class_<WhisperRules, std::shared_ptr<WhisperRules>>(module, "WhisperRules", "Suppression and timestamp rules.")
      .def(py::init<size_t, size_t, size_t, std::vector<size_t>>(), "end_of_text"_a, "first_timestamp"_a,
           "max_initial_timestamp"_a, "suppressed"_a);
}

void bind_whisper_clip(py::module_& module) {
  py::class_<Clip, std::shared_ptr<Clip>>(module, "Clip", "Audio features `[1, mels, frames]`, encoded at most once.")
      .def(py::init(&make_clip), "model"_a.none(false), "features"_a);
}

}  // namespace ortgen::bindings
