#include "decoders/paged/device_backend.h"

#include <algorithm>

#include "decoders/paged/recordings.h"
#include "model/graph_call.h"
#include "model/model.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

class DeviceBackend final : public PagedBackend {
 public:
  explicit DeviceBackend(const Model& model)
      : session_(model.session()), vocab_size_(model.spec().vocab_size), positions_(model.positions()) {
    if (device_.is_host())
      throw ModelError("ortgen keeps no cache in the memory of the ", session_.provider(), " provider");
  }

  ~DeviceBackend() override {
    device_.execute([&] { recordings_.forget(); });
  }

  CacheCosts costs() const override { return {cache_.bytes_per_token(), kDeviceBlockTokens, kDevicePassTokens}; }
  bool grows_slowly() const override { return true; }
  // The recordings would be lost with it.
  bool release() noexcept override { return false; }

  void grow(size_t blocks) override {
    session_.ort();  // Throws in a forked process.
    device_.execute([&] {
      cache_.grow(blocks);
      recordings_.forget();
    });
  }

  void copy(std::span<const BlockCopy> copies) override {
    session_.ort();
    cache_.copy(copies);
  }

  HostTensor read(size_t layer, CachePart part, BlockTable blocks, size_t length) override {
    session_.ort();
    return cache_.read(layer, part, blocks, length);
  }

  Logits run(std::span<const Feed> feeds, std::span<const BlockTable> tables, RunContext& context) override {
    session_.ort();
    const PassShape exact = {feeds.size(), std::ranges::max(tables, {}, &BlockTable::size).size()};
    const auto decodes = [](const Feed& feed) { return feed.tokens.size() == 1 && feed.logit_rows == 1; };
    const bool replays = session_.captures_graphs() && std::ranges::all_of(feeds, decodes) && !logs_runs();
    std::optional<Logits> logits;
    if (const std::optional<PassShape> shape = replays ? Recordings::bucket(exact) : std::nullopt) {
      const DevicePass pass(session_, feeds, tables, *shape, positions_);
      device_.execute([&] { logits = recordings_.run(pass, *shape, context); });
    }
    return logits ? std::move(*logits) : run_plainly(DevicePass(session_, feeds, tables, exact, positions_), context);
  }

 private:
  Logits run_plainly(const DevicePass& pass, RunContext& context) {
    const auto rows = static_cast<int64_t>(pass.graph_rows);
    const Shape logits_shape = {rows, static_cast<int64_t>(vocab_size_)};
    Buffer logits = device_.allocate(element_count(logits_shape) * sizeof(float));
    const HostTensor shortlists =
        HostTensor::zeros(ElementType::kFloat32, {rows, session_.find_output(kShortlistOutput)->shape.at(1)});

    GraphCall call(session_, context);
    for (const auto& [name, tensor] : pass.inputs) call.input(*name, tensor_view(tensor));
    call.input(kBoundsInput, tensor_view(pass.bounds));
    for (const DeviceCache::Tensor& tensor : cache_.tensors()) {
      call.input(tensor.input, cache_.view(tensor));
      call.output(tensor.output, cache_.view(tensor));
    }
    call.output(kLogitsOutput, tensor_view(device_, {logits.data(), ElementType::kFloat32}, logits_shape));
    call.output(kShortlistOutput, tensor_view(shortlists));
    call.run();
    return pass.results(shortlists, std::move(logits), vocab_size_);
  }

  Session& session_;
  Device& device_ = *session_.device();
  const size_t vocab_size_;
  const size_t positions_;
  DeviceCache cache_{session_};
  Recordings recordings_{session_, cache_, vocab_size_};
};

}  // namespace

std::unique_ptr<PagedBackend> make_device_backend(const Model& model) { return std::make_unique<DeviceBackend>(model); }

}  // namespace ortgen
