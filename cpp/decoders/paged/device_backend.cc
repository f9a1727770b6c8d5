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
  explicit DeviceBackend(const Model& model) : model_(model) {
    if (device_.is_host())
      throw ModelError("ortgen keeps no cache in the memory of the ", session_.provider(), " provider");
  }

  ~DeviceBackend() override { recordings_.forget(); }

  // All layers share one block table, so none is freed behind a window.
  PagedLayout layout() const override {
    return {kDeviceBlockTokens, kDevicePassTokens, {{0, kDeviceBlockTokens * cache_.bytes_per_token()}}};
  }
  bool grows_slowly() const override { return true; }

  void grow(size_t, size_t blocks) override {
    cache_.grow(blocks);
    recordings_.forget();
  }

  void copy(size_t, std::span<const BlockCopy> copies) override { cache_.copy(copies); }

  HostTensor read(size_t layer, CachePart part, std::span<const BlockTable> tables, size_t length) override {
    return cache_.read(layer, part, tables.front(), length);
  }

  Logits run(std::span<const Feed> feeds, std::span<const FeedBlocks> all, RunContext& context) override {
    std::vector<BlockTable> tables;
    for (const FeedBlocks& own : all) tables.push_back(own.tables.front());
    const size_t blocks = std::ranges::max(tables, {}, &BlockTable::size).size();
    const auto decodes = [](const Feed& feed) { return feed.tokens.size() == 1 && feed.logit_rows == 1; };
    const bool is_decode_step = std::ranges::all_of(feeds, decodes);
    const PassShape exact = {feeds.size(), blocks, blocks}, shape = is_decode_step ? exact.rounded() : exact;
    const DevicePass pass(model_, feeds, tables, shape);
    const bool replays = is_decode_step && session_.captures_graphs() && shape.rows <= Recordings::kMostRows;
    std::optional<Logits> replayed = replays && !logs_runs() ? recordings_.run(pass, shape, context) : std::nullopt;
    return replayed ? std::move(*replayed) : run_plainly(pass, context);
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

  const Model& model_;
  Session& session_ = model_.session();
  Device& device_ = *session_.device();
  const size_t vocab_size_ = model_.spec().vocab_size;
  DeviceCache cache_{session_};
  Recordings recordings_{session_, cache_, vocab_size_};
};

}  // namespace

std::unique_ptr<PagedBackend> make_device_backend(const Model& model) { return std::make_unique<DeviceBackend>(model); }

}  // namespace ortgen
