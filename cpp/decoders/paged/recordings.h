// Decode steps on fixed buffers, which a provider records once for each shape and then replays.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "decoders/paged/device_cache.h"
#include "decoders/paged/device_pass.h"

namespace ortgen {

// Use it on the device's thread.
class Recordings {
 public:
  // `session` captures graphs. It and `cache` must outlive this.
  Recordings(Session& session, const DeviceCache& cache, size_t vocab_size)
      : session_(session), cache_(cache), vocab_size_(vocab_size) {}

  // One of a few shapes that hold `exact`, unless it has too many rows to gain from a replay.
  static std::optional<PassShape> bucket(PassShape exact);

  // `pass` has that shape, and one token and one row of logits for each feed. Gives nothing if the logits of earlier
  // steps are still wanted, and so may not be overwritten.
  std::optional<Logits> run(const DevicePass& pass, PassShape shape, RunContext& context);
  // Call it when the cache has moved.
  void forget() { recordings_.clear(); }

 private:
  struct FixedInput {
    Buffer buffer;
    std::vector<std::byte> contents;  // Most inputs stay the same from step to step, and are not sent again.
  };
  struct Recording {
    int id;
    std::vector<FixedInput> inputs;
    HostTensor bounds;
    HostTensor shortlists;
    Buffer shortlists_on_device;
    Ort::IoBinding binding{nullptr};
  };

  Buffer* unused_logits(size_t rows);
  Recording bind(const DevicePass& pass, const Buffer& logits);

  Session& session_;
  const DeviceCache& cache_;
  const size_t vocab_size_;
  int last_id_ = 0;
  std::map<std::pair<size_t, int>, Buffer> logits_;  // By rows, and a count among those of that size.
  std::map<std::pair<PassShape, const Buffer*>, Recording> recordings_;
};

}  // namespace ortgen
