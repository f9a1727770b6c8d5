// The audio that a Whisper sequence attends to.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/tensor.h"

namespace ortgen {

class Model;
struct Encoding;

// Encoded by the first pass that needs it, then shared by every row that has it. Safe to share between threads.
struct Clip {
  const std::shared_ptr<const Model> model;  // First, so that it outlives the encoding.
  const HostTensor features;                 // [1, mels, frames]
  std::mutex mutex;
  std::shared_ptr<const Encoding> encoding;
};

}  // namespace ortgen
