#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "search/processors.h"
#include "search/whisper_rules.h"

namespace ortgen::bindings {

void bind_logits_processors(py::module_& module) {
  using namespace py::literals;
  py::classh<LogitsProcessor>(module, "LogitsProcessor", "A rule that changes each step's logits.");
  py::classh<SuppressTokens, LogitsProcessor>(module, "SuppressTokens", "Bans some tokens for good.")
      .def(py::init<std::vector<size_t>>(), "tokens"_a);
  py::classh<SequenceBias, LogitsProcessor>(module, "SequenceBias", "Biases the last token of some sequences.")
      .def(py::init<SequenceBias::Biases, bool>(), "biases"_a, "first_only"_a);
  py::classh<WhisperTimestamps, LogitsProcessor>(module, "WhisperTimestamps", "The grammar of Whisper's timestamps.")
      .def(py::init<size_t, size_t, size_t, size_t>(), "end_of_text"_a, "first_timestamp"_a, "max_initial_timestamp"_a,
           "finish_before"_a = 0);
}

}  // namespace ortgen::bindings
