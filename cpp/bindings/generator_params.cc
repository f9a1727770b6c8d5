#include "generation/generator_params.h"

#include <pybind11/stl.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/guidance.h"
#include "generation/padding.h"
#include "generation/sources.h"
#include "generation/step.h"
#include "model/conditioning.h"
#include "model/model.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;
using OptionValues = std::vector<std::pair<std::string, OptionValue>>;

// Works on a copy, so that one bad value changes nothing.
template <class Options>
Options updated(Options options, const OptionValues& values) {
  for (const auto& [name, value] : values) options.set(name, value);
  return options;
}

void set_search(GeneratorParams& self, const OptionValues& values,
                std::optional<std::vector<std::pair<int64_t, double>>> bias) {
  SearchOptions options = updated(self.rules.options, values);
  if (bias) options.set_logit_bias(*bias, self.model->spec().vocab_size);
  if (std::ranges::count(values, "max_length", &OptionValues::value_type::first)) self.max_length_yields = false;
  if (self.max_length_yields && options.max_new_tokens > 0) options.max_length = self.model->spec().context_length;
  self.rules.options = std::move(options);
}

void set_rules(GeneratorParams& self, std::optional<int32_t> forced_first, std::optional<int32_t> forced_last,
               bool renormalises) {
  for (const std::optional<int32_t>& token : {forced_first, forced_last}) {
    if (token) check_prompt(*self.model, {&*token, 1});
  }
  self.rules.forced_first = forced_first;
  self.rules.forced_last = forced_last;
  self.rules.renormalises = renormalises;
}

std::vector<std::shared_ptr<Conditioning>> sources_of(const GeneratorParams& self, py::handle tokens) {
  TokenRows read = to_token_rows(tokens, "tokens");
  std::vector<std::shared_ptr<Conditioning>> sources;
  for (const SharedConditioning& source : read_sources(self, {std::move(read.rows), read.is_batch}))
    sources.push_back(std::const_pointer_cast<Conditioning>(source));  // Python has no const.
  return sources;
}

void set_speculative(GeneratorParams& self, const OptionValues& values,
                     std::optional<std::shared_ptr<Model>> draft_model) {
  SpeculativeOptions options = updated(self.speculative, values);
  options.draft_model = draft_model.value_or(nullptr);
  options.check(*self.model);
  self.speculative = std::move(options);
}

void add_processor(GeneratorParams& self, std::shared_ptr<LogitsProcessor> processor) {
  processor->check(self.model->spec().vocab_size);
  self.rules.processors.push_back(std::move(processor));
}

void set_input_ids(GeneratorParams& self, py::handle tokens) {
  if (tokens.is_none()) return self.input_ids.reset();
  TokenRows read = to_token_rows(tokens, "input_ids");
  self.input_ids = Prompts{std::move(read.rows), read.is_batch};
}

py::array_t<int32_t> get_input_ids(const GeneratorParams& self) {
  if (!self.input_ids) return move_to_numpy<int32_t>({});
  const TokenGrid rows = pad(self.input_ids->rows, self.model->spec().pad_token_id);
  std::vector<int32_t> flat;
  for (const auto& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  if (!self.input_ids->is_batch) return move_to_numpy(std::move(flat));
  return move_to_numpy(std::move(flat), {rows.size(), rows.empty() ? 0 : rows[0].size()});
}

}  // namespace

void bind_generator_params(py::module_& module) {
  using Params = GeneratorParams;
  py::class_<Params>(module, "GeneratorParams", "The core of `ortgen.GeneratorParams`.")
      .def(py::init([](std::shared_ptr<Model> model) { return Params(std::move(model)); }), "model"_a.none(false))
      .def_property("input_ids", &get_input_ids, &set_input_ids,
                    "The early API's prompt: token ids as `[length]` or `[batch, length]`.")
      .def_readwrite("capture_batch_size", &Params::capture_batch_size)
      .def_readwrite("max_length_yields", &Params::max_length_yields)
      .def("copy", [](const Params& self) { return self; })
      .def("check", [](const Params& self) { self.check(); })
      .def("search", [](const Params& self) { return self.rules.options.list(); })
      .def("set_search", &set_search, "values"_a, "logit_bias"_a)
      .def("set_rules", &set_rules, "forced_first"_a, "forced_last"_a, "renormalises"_a)
      .def("read_sources", &sources_of, "tokens"_a, "A conditioning for each row of a text-to-text model's prompt.")
      .def("add_processor", &add_processor, "processor"_a.none(false))
      .def("speculative", [](const Params& self) { return self.speculative.list(); })
      .def("set_speculative", &set_speculative, "values"_a, "draft_model"_a)
      .def(
          "set_grammar",
          [](Params& self, py::object matcher, bool fast_forward) {
            self.rules.grammar = matcher.is_none() ? nullptr : to_grammar(std::move(matcher));
            self.fast_forward = fast_forward;
          },
          "matcher"_a, "fast_forward"_a);
}

}  // namespace ortgen::bindings
