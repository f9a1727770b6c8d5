// A pass's inputs and outputs as a plain graph would show them, for get_input and get_output. The decoders compute only
// the logits that are asked for, and the tuned graph has no mask or cache tensors, so they are rebuilt on demand.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "generation/step.h"
#include "runtime/tensor.h"

namespace ortgen {

// Columns [begin, end) of a batch in which each row's prompt is padded on the right to `prompt_width`.
struct PassWindow {
  struct Line {
    const Row* row;
    size_t prompt_length;
  };

  std::vector<Line> lines;
  size_t prompt_width = 0;
  size_t begin = 0;
  size_t end = 0;
};

class PassTensors {
 public:
  PassTensors(const Model& model, RunContext& context, PassWindow window, const InterruptCheck& check_interrupt);

  // Both throw ArgumentError for a name that the graph lacks.
  HostTensor input(const std::string& name);
  HostTensor output(const std::string& name);

 private:
  using Line = PassWindow::Line;

  size_t tokens_before(const Line& line, size_t column) const;
  template <class Value>
  HostTensor integer_grid(size_t first_column, int64_t padding, Value value) const;
  Row cached_branch(const Line& line, size_t length) const;
  std::vector<Row> rows_to_replay() const;
  HostTensor logits();
  HostTensor other_output(const std::string& name);
  std::optional<HostTensor> named_cache(const std::string& name, bool present);
  HostTensor cache(size_t layer, CachePart part, size_t column);

  const Model& model_;
  RunContext& context_;
  PassWindow window_;
  const InterruptCheck& check_interrupt_;
};

}  // namespace ortgen
