// A BERT-class graph: rows of tokens in, and a vector for each token or for each row out.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/session_settings.h"
#include "runtime/tensor.h"

namespace ortgen {

class Session;

// What the graph's inputs and outputs declare.
struct EncoderContract {
  std::string output;
  bool per_token = false;  // The output is [rows, tokens, width], not [rows, width].
  size_t width = 0;
  size_t fixed_rows = 0;    // 0 if any number will do.
  size_t fixed_length = 0;  // Likewise.
  bool has_mask = false;    // Without one, padding would change the result.
};

// Safe to share between threads.
class TextEncoder {
 public:
  struct Output {
    std::vector<size_t> shape;
    std::vector<float> values;
  };

  // `first_position` is the position id of a row's first token. Throws ModelError if the graph is no encoder.
  TextEncoder(const GraphSource& source, const SessionSettings& settings, int32_t pad_id, int32_t first_position);
  ~TextEncoder();

  const EncoderContract& contract() const { return contract_; }
  // One run, with the rows padded on the right. A graph with fixed sizes may return more rows than it was given.
  Output forward(std::span<const std::vector<int32_t>> rows) const;

 private:
  HostTensor make_input(const TensorInfo& input, std::span<const std::vector<int32_t>> rows, const Shape& shape) const;
  Output run(std::span<const std::vector<int32_t>> rows) const;

  std::unique_ptr<Session> session_;
  int32_t pad_id_;
  int32_t first_position_;
  EncoderContract contract_;
};

}  // namespace ortgen
