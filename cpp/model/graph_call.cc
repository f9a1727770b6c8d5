#include "model/graph_call.h"

#include <algorithm>

#include "model/graph_contract.h"
#include "model/run_context.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {
namespace {

void log_values(LogOption option, std::span<const char* const> names, std::span<const Ort::Value> values,
                Device& device) {
  if (!log_enabled(option)) return;
  for (size_t i = 0; i < names.size(); ++i) {
    if (option == LogOption::kModelOutputShapes) {
      log(option, concat(names[i], " ", shape_text(values[i].GetTensorTypeAndShapeInfo().GetShape())));
    } else {
      const HostTensor tensor = copy_to_host(values[i], device);
      log(option, concat(names[i], " ", describe_tensor(tensor.bytes.data(), tensor.type, tensor.shape)));
    }
  }
}

size_t host_bytes(std::span<const Ort::Value> values) {
  size_t bytes = 0;
  for (const Ort::Value& value : values) bytes += is_on_host(value) ? value.GetTensorSizeInBytes() : 0;
  return bytes;
}

// A binding merges outputs of one name, which would leave a buffer unwritten and shift the indices of the rest.
void check_distinct(std::span<const char* const> outputs) {
  std::vector<std::string_view> names(outputs.begin(), outputs.end());
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    throw ModelError("the config names the output '", *twice, "' for two different tensors");
  }
}

}  // namespace

void GraphCall::input(const std::string& name, Ort::Value value) {
  input_names_.push_back(name.c_str());
  inputs_.push_back(std::move(value));
}

size_t GraphCall::output(const std::string& name, Ort::Value value) {
  output_names_.push_back(name.c_str());
  outputs_.push_back(std::move(value));
  return outputs_.size() - 1;
}

std::vector<Ort::Value> GraphCall::run(int graph_id) {
  context_.check_running();
  check_distinct(output_names_);
  add_context_inputs();
  Device& device = *session_.device();
  log_values(LogOption::kModelInputValues, input_names_, inputs_, device);

  Ort::RunOptions& options = context_.run_options();
  if (session_.captures_graphs()) options.AddConfigEntry("gpu_graph_id", std::to_string(graph_id).c_str());
  try {
    // RunWithBinding ignores adapters.
    device.execute([&] { context_.has_adapters() ? run_unbound(options) : run_bound(options); });
  } catch (const Ort::Exception&) {
    context_.check_running();
    if (!context_.has_adapters()) check_inputs_are_complete();
    throw;
  }
  if (!device.is_host()) count_copies({.to_device = host_bytes(inputs_), .to_host = host_bytes(outputs_), .runs = 1});

  log_values(LogOption::kModelOutputShapes, output_names_, outputs_, device);
  log_values(LogOption::kModelOutputValues, output_names_, outputs_, device);
  return std::move(outputs_);
}

bool GraphCall::has_input(const std::string& name) const {
  return std::ranges::any_of(input_names_, [&](const char* given) { return name == given; });
}

void GraphCall::add_context_inputs() {
  for (const auto& [name, tensor] : context_.inputs()) {
    const auto given = std::ranges::find(input_names_, name);
    if (given == input_names_.end()) {
      input(name, tensor_view(tensor));
    } else if (is_unnamed_logits_to_keep(*session_.find_input(name))) {
      inputs_[given - input_names_.begin()] = tensor_view(tensor);  // Its meaning was a guess, so the caller's wins.
    }
  }
}

void GraphCall::check_inputs_are_complete() const {
  for (const TensorInfo& needed : session_.inputs()) {
    if (!has_input(needed.name)) {
      throw ModelError("Missing Input: ", needed.name, ". The model needs the input '", needed.name, "' ",
                       shape_text(needed.shape),
                       ", which ortgen does not know how to fill: give it with set_model_input or an adapter");
    }
  }
}

void GraphCall::run_bound(const Ort::RunOptions& options) {
  Ort::Session& session = session_.ort();
  const Device& device = *session_.device();
  Ort::IoBinding binding(session);
  for (size_t i = 0; i < inputs_.size(); ++i) binding.BindInput(input_names_[i], inputs_[i]);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i]) {
      binding.BindOutput(output_names_[i], outputs_[i]);
    } else {
      binding.BindOutput(output_names_[i], device.memory_info());
    }
  }
  if (!device.is_host()) binding.SynchronizeInputs();
  session.Run(options, binding);
  if (!device.is_host()) binding.SynchronizeOutputs();
  outputs_ = binding.GetOutputValues();
}

void GraphCall::run_unbound(const Ort::RunOptions& options) {
  session_.ort().Run(options, input_names_.data(), inputs_.data(), inputs_.size(), output_names_.data(),
                     outputs_.data(), outputs_.size());
}

bool logs_runs() {
  const LogOption options[] = {LogOption::kModelInputValues, LogOption::kModelOutputShapes,
                               LogOption::kModelOutputValues};
  return std::ranges::any_of(options, log_enabled);
}

void replay(Session& session, RunContext& context, Ort::IoBinding& binding, int graph_id) {
  context.check_running();
  context.run_options().AddConfigEntry("gpu_graph_id", std::to_string(graph_id).c_str());
  try {
    session.device()->execute([&] {
      binding.SynchronizeInputs();
      session.ort().Run(context.run_options(), binding);
      binding.SynchronizeOutputs();
    });
  } catch (const Ort::Exception&) {
    context.check_running();
    throw;
  }
  count_copies({.runs = 1});
}

void log_logits(const RoamingArray<float>& logits, size_t vocab_size) {
  if (!log_enabled(LogOption::kModelLogits) || logits.empty()) return;
  const Shape shape = shape_of(logits.size() / vocab_size, vocab_size);
  log(LogOption::kModelLogits, describe_tensor(logits.host().data(), ElementType::kFloat32, shape));
}

}  // namespace ortgen
