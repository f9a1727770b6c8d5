#include "decoders/conditioned.h"

#include "decoders/wrapping_decoder.h"
#include "model/conditioned_call.h"
#include "model/model.h"
#include "ops/cross_attention.h"
#include "ops/shared_threads.h"
#include "ops/tuned_program.h"
#include "runtime/errors.h"

namespace ortgen {
namespace {

class ConditionedDecoder final : public WrappingDecoder {
 public:
  ConditionedDecoder(std::unique_ptr<Decoder> inner, const Model& model)
      : WrappingDecoder(std::move(inner)),
        program_(*model.main_graph().program()),
        threads_(shared_threads(std::max(model.spec().session.threads, 1))) {}

  Logits forward(std::span<const Feed> feeds, RunContext& context) override {
    for (const Feed& feed : feeds) {
      const Conditioning& conditioning = *feed.sequence->conditioning();
      conditioning.derive_cross_pages([&] { return to_pages(ConditionedCall::derive_all(conditioning, context)); });
    }
    return inner_->forward(feeds, context);
  }

 private:
  std::shared_ptr<const CrossPages> to_pages(const Conditioning::Tensors& tensors) const {
    const std::vector<CrossLayer>& layers = program_.cache().cross_layers;
    std::vector<CrossSource> sources;
    for (const CrossLayer& layer : layers) {
      const auto [keys, key_rows] = rows_of(tensors, layer.keys, layer);
      const auto [values, value_rows] = rows_of(tensors, layer.values, layer);
      if (key_rows != value_rows) throw ModelError("'", layer.keys, "' and '", layer.values, "' differ in length");
      sources.push_back({keys, values, key_rows});
    }
    ThreadLease workers(*threads_);
    return fill_cross_pages(program_.kernels(), workers, layers, sources);
  }

  // The tensor's data, and its number of positions.
  static std::pair<const float*, size_t> rows_of(const Conditioning::Tensors& tensors, const std::string& name,
                                                 const CrossLayer& layer) {
    const Ort::Value& tensor = *tensors.at(name);
    const auto info = tensor.GetTensorTypeAndShapeInfo();
    const Shape shape = info.GetShape();
    const int64_t width = layer.cache.kv_heads * layer.cache.format.head_size;
    if (shape.size() != 3 || shape[1] < 1 || shape != Shape{1, shape[1], width} ||
        info.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
      throw ModelError("'", name, "' must be float32 [1, positions, ", width, "], not ", shape_text(shape));
    }
    return {tensor.GetTensorData<float>(), shape[1]};
  }

  const TunedProgram& program_;
  const std::shared_ptr<SharedThreads> threads_;
};

}  // namespace

std::unique_ptr<Decoder> with_cross_pages(std::unique_ptr<Decoder> inner, const Model& model) {
  return std::make_unique<ConditionedDecoder>(std::move(inner), model);
}

}  // namespace ortgen
