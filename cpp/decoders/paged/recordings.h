// Decode steps on fixed buffers, which a provider records once for each shape and then replays.
#pragma once

#include <map>
#include <optional>

#include "decoders/paged/device_cache.h"
#include "decoders/paged/device_pass.h"

namespace ortgen {

// Used by one thread at a time.
class Recordings {
 public:
  // `session` captures graphs. It and `cache` must outlive this.
  Recordings(Session& session, const DeviceCache& cache, size_t vocab_size)
      : session_(session), cache_(cache), vocab_size_(vocab_size) {}

  // Past this, a replay gains little.
  static constexpr size_t kMostRows = 128;

  // `pass` has that shape, and one token and one row of logits for each feed. Gives nothing if the step could not be
  // recorded although an earlier one was, as when another library used CUDA meanwhile: the pass must then run plainly.
  std::optional<Logits> run(const DevicePass& pass, PassShape shape, RunContext& context);
  // Call it when the cache has moved.
  void forget();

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

  struct FixedLogits {
    Buffer buffer;
    RoamingArray<float> latest;  // Rows may still hold it.
  };

  void replay_into(const Buffer& logits, const DevicePass& pass, PassShape shape, RunContext& context);
  Recording bind(const DevicePass& pass, const Buffer& logits);

  Session& session_;
  const DeviceCache& cache_;
  const size_t vocab_size_;
  int last_id_ = 0;
  bool has_recorded_ = false;
  std::map<PassShape, size_t> failures_;
  std::map<size_t, FixedLogits> logits_;  // By rows.
  std::map<PassShape, Recording> recordings_;
};

}  // namespace ortgen
