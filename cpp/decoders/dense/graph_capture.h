// Decode steps with fixed shapes and buffers, which a GPU provider records once and then replays.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "decoders/dense/decoder_contract.h"
#include "decoders/dense/padded_batch.h"
#include "model/graph.h"

namespace ortgen {

class CacheSlab;

// Safe to use from several threads.
class GraphCapture {
 public:
  // `open_capturing` is used if a generator asks for capture and `session` has it off. It may be empty.
  GraphCapture(Session& session, const DecoderContract& contract, SessionFactory open_capturing);
  ~GraphCapture();

  // Whether a decode step of this many rows is to be replayed. Logs a warning once if it was asked for and cannot be.
  bool applies(size_t rows, const RunContext& context);
  // Runs `batch`, whose mask is as wide as the slab. The slab must keep its buffers for as long as this object lives.
  void run(const PaddedBatch& batch, CacheSlab& slab, Results& results);

 private:
  struct Recording {
    int id;
    std::vector<Buffer> inputs;
    Buffer logits;
    bool is_made = false;
  };

  void open_session();

  Session& session_;
  const DecoderContract& contract_;
  SessionFactory open_capturing_;
  std::once_flag opened_;
  std::mutex mutex_;
  std::map<const CacheSlab*, Recording> recordings_;
  std::unique_ptr<Session> own_session_;
  Session* capturing_ = nullptr;
};

}  // namespace ortgen
