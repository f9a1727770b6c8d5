#include "model/run_context.h"

#include <algorithm>
#include <utility>

#include "model/adapters.h"
#include "model/graph_contract.h"
#include "model/model.h"
#include "runtime/errors.h"
#include "runtime/log.h"
#include "runtime/session.h"

namespace ortgen {
namespace {

HostTensor join(const std::string& name, const std::vector<HostTensor>& pieces, size_t axis) {
  HostTensor joined = pieces.front();
  for (const HostTensor& piece : std::span(pieces).subspan(1)) {
    Shape expected = joined.shape;
    if (axis < expected.size() && axis < piece.shape.size()) expected[axis] = piece.shape[axis];
    // Appending bytes joins along an axis only if the axes before it have size 1.
    if (axis >= expected.size() || piece.shape != expected || element_count(std::span(expected).first(axis)) != 1) {
      throw ArgumentError("the output '", name, "' came in pieces that do not join: ", shape_text(joined.shape),
                          " and ", shape_text(piece.shape));
    }
    joined.shape[axis] += piece.shape[axis];
    joined.bytes.insert(joined.bytes.end(), piece.bytes.begin(), piece.bytes.end());
  }
  return joined;
}

// Adds zeros along axis 1 of rows that are [1, tokens, ...], up to the longest.
void pad_rows(std::vector<HostTensor>& rows) {
  if (!std::ranges::all_of(rows, [](const HostTensor& row) { return row.shape.size() > 1 && row.shape[0] == 1; }))
    return;
  int64_t longest = 0;
  for (const HostTensor& row : rows) longest = std::max(longest, row.shape[1]);
  for (HostTensor& row : rows) {
    row.shape[1] = longest;
    row.bytes.resize(element_count(row.shape) * element_size(row.type), std::byte{0});
  }
}

bool fits(const Shape& shape, const Shape& declared) {
  return declared.empty() ||
         std::ranges::equal(shape, declared, [](int64_t size, int64_t fixed) { return fixed < 0 || size == fixed; });
}

}  // namespace

RunContext::RunContext(const Model& model) : model_(model), run_options_(std::make_unique<Ort::RunOptions>()) {
  for (const auto& [key, value] : model.spec().run_options) run_options_->AddConfigEntry(key.c_str(), value.c_str());
}

RunContext::~RunContext() = default;

void RunContext::set_terminated(bool terminated) {
  terminated_ = terminated;
  terminated ? run_options_->SetTerminate() : run_options_->UnsetTerminate();
}

void RunContext::check_running() const {
  if (!terminated_) return;
  throw ArgumentError(
      "Session in Terminated state, exiting! It stays terminated until terminate_session is set to '0'");
}

void RunContext::set_runtime_option(const std::string& key, const std::string& value) {
  if (key == "memory.enable_memory_arena_shrinkage" && model_.session().captures_graphs()) {
    return log(LogOption::kWarning, concat("ignoring ", key, ": it would free memory that captured steps use"));
  }
  // ONNX Runtime takes any key, so a misspelt one is caught by its form: all its own but these two are dotted.
  if (key.find('.') != std::string::npos || key == "gpu_graph_id" || key == "disable_synchronize_execution_providers") {
    run_options_->AddConfigEntry(key.c_str(), value.c_str());
    return;
  }
  if (key != "terminate_session") {
    throw ArgumentError("unknown runtime option '", key,
                        "': it is neither terminate_session nor a run option of ONNX Runtime");
  }
  if (value != "0" && value != "1") throw ArgumentError("terminate_session must be '0' or '1', not '", value, "'");
  set_terminated(value == "1");
}

void RunContext::set_input(const std::string& name, HostTensor tensor) {
  if (is_managed_input(name, model_.spec())) {
    throw ArgumentError("the input '", name, "' is fed by the generator itself and cannot be set");
  }
  const TensorInfo* declared = model_.session().find_input(name);
  if (!declared) throw ArgumentError("the model has no input named '", name, "'");
  if (tensor.type != declared->type || !fits(tensor.shape, declared->shape)) {
    throw ArgumentError("the input '", name, "' must be ", element_name(declared->type), shape_text(declared->shape),
                        ", not ", element_name(tensor.type), shape_text(tensor.shape));
  }
  inputs_[name] = std::move(tensor);
}

std::optional<HostTensor> RunContext::output(const std::string& name) const {
  const auto found = outputs_.find(name);
  if (found == outputs_.end()) return std::nullopt;
  std::vector<HostTensor> rows;
  for (const auto& [feed, pieces] : found->second) rows.push_back(join(name, pieces, 1));
  pad_rows(rows);
  return join(name, rows, 0);
}

void RunContext::record_output(const std::string& name, size_t feed, HostTensor tensor) {
  outputs_[name][feed].push_back(std::move(tensor));
}

std::shared_ptr<const Conditioning> RunContext::adapter_conditioning() const {
  return tuned_adapter_ ? tuned_adapter_->conditioning : nullptr;
}

bool RunContext::activate_adapter(const Adapters& adapters, const std::string& name) {
  if (&adapters.model() != &model_) throw ArgumentError("these adapters were made for another model");
  const std::shared_ptr<Adapter> adapter = adapters.find(name);
  if (adapter->conditioning) return std::exchange(tuned_adapter_, adapter) != adapter;
  const Session& session = model_.session();
  if (session.optional_inputs().empty() && GraphContract(session, model_.spec()).unknown_inputs.empty()) {
    throw ArgumentError("the adapter '", name, "' cannot apply: the model does not take LoRA weights as inputs");
  }
  if (!adapters_.empty() && adapters_.back() == adapter) return false;
  adapters_.push_back(adapter);
  Ort::ThrowOnError(Ort::GetApi().RunOptionsAddActiveLoraAdapter(*run_options_, adapter->weights.get()));
  return true;
}

}  // namespace ortgen
