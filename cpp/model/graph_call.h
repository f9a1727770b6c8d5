// One run of a graph. Adds the context's inputs and adapters, and writes the model_* log entries.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/roaming_array.h"
#include "runtime/session.h"

namespace ortgen {

class RunContext;

// Names and memory are borrowed until run returns.
class GraphCall {
 public:
  GraphCall(Session& session, RunContext& context) : session_(session), context_(context) {}

  void input(const std::string& name, Ort::Value value);
  // Written into `value`, whose shape must be exact. If it is null, ONNX Runtime allocates on the session's device.
  // With an adapter active it allocates on the host instead. Returns the output's index in what run returns.
  size_t output(const std::string& name, Ort::Value value = Ort::Value{nullptr});
  // `graph_id` names the recording to make or replay, if the session captures graphs; -1 is none.
  std::vector<Ort::Value> run(int graph_id = -1);

 private:
  bool has_input(const std::string& name) const;
  void add_context_inputs();
  void check_inputs_are_complete() const;
  void run_bound(const Ort::RunOptions& options);
  void run_unbound(const Ort::RunOptions& options);

  Session& session_;
  RunContext& context_;
  std::vector<const char*> input_names_;
  std::vector<Ort::Value> inputs_;
  std::vector<const char*> output_names_;
  std::vector<Ort::Value> outputs_;
};

// Whether a GraphCall would write to the log.
bool logs_runs();
// A run on a binding that the caller keeps, which makes the recording `graph_id` or replays it. It logs nothing.
void replay(Session& session, RunContext& context, Ort::IoBinding& binding, int graph_id);

// The model_logits entry, for what a decoder's forward is about to return.
void log_logits(const RoamingArray<float>& logits, size_t vocab_size);

}  // namespace ortgen
