#include "decoders/dense/graph_capture.h"

#include "decoders/dense/cache_slab.h"
#include "model/graph_call.h"
#include "model/run_context.h"
#include "runtime/errors.h"
#include "runtime/log.h"

namespace ortgen {

GraphCapture::GraphCapture(Session& session, const DecoderContract& contract, SessionFactory open_capturing)
    : session_(session), contract_(contract), open_capturing_(std::move(open_capturing)) {}

GraphCapture::~GraphCapture() = default;

bool GraphCapture::applies(size_t rows, const RunContext& context) {
  if (session_.device()->is_host() || context.has_adapters() || !context.inputs().empty()) return false;
  const size_t limit = context.capture_batch_size();
  if (limit > 0 ? rows > limit : !session_.captures_graphs()) return false;
  std::call_once(opened_, [this] { open_session(); });
  return capturing_ != nullptr;
}

void GraphCapture::open_session() {
  const auto give_up = [](std::string_view why) { log(LogOption::kWarning, concat("graph capture is off: ", why)); };
  if (!contract_.in_place) return give_up("the cache's shape changes at every step");
  if (!contract_.states.empty()) return give_up("the recurrent state moves at every step");
  if (!contract_.derived_inputs.empty()) return give_up("the graph reads an encoder's output");
  if (contract_.sees_ahead) return give_up("the graph branches for an image's tokens");
  if (contract_.rotary_switch_length > 0) return give_up("the rotary tables depend on the length");
  if (!contract_.logits || !contract_.other_outputs.empty()) return give_up("the graph has outputs other than logits");
  if (session_.captures_graphs()) {
    capturing_ = &session_;
    return;
  }
  if (!open_capturing_) return give_up("a model given as bytes needs it turned on in its provider options");
  try {
    own_session_ = open_capturing_();
    capturing_ = own_session_.get();
  } catch (const Ort::Exception& error) {
    give_up(error.what());
  }
}

void GraphCapture::run(const PaddedBatch& batch, CacheSlab& slab, Results& results) {
  std::scoped_lock lock(mutex_);  // A provider records on one stream.
  const std::shared_ptr<Device>& device = session_.device();
  const std::vector<NamedTensor> inputs = batch.inputs();
  const TensorInfo& logits = *contract_.logits;
  Shape logits_shape = shape_of(slab.rows(), contract_.vocab_size);
  if (logits.shape.size() != 2 && !contract_.logit_rows) logits_shape.insert(logits_shape.begin() + 1, 1);

  if (!recordings_.contains(&slab)) {
    Recording fresh = {static_cast<int>(recordings_.size()) + 1};
    for (const NamedTensor& input : inputs) fresh.inputs.push_back(device->allocate(input.tensor.bytes.size()));
    fresh.logits = device->allocate(element_count(logits_shape) * element_size(logits.type));
    recordings_.emplace(&slab, std::move(fresh));
  }
  Recording& recording = recordings_.at(&slab);

  GraphCall call(*capturing_, results.context);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const HostTensor& tensor = inputs[i].tensor;
    const DevicePointer fixed = {recording.inputs[i].data(), tensor.type};
    device->upload(tensor.bytes.data(), fixed, element_count(tensor.shape));
    call.input(*inputs[i].name, tensor_view(*device, fixed, tensor.shape));
  }
  slab.bind(call, 1);
  const DevicePointer fixed_logits = {recording.logits.data(), logits.type};
  call.output(logits.name, tensor_view(*device, fixed_logits, logits_shape));
  const auto run_call = [&] { call.run(recording.id); };
  recording.is_made ? run_call() : device->execute_alone(run_call);
  recording.is_made = true;
  batch.take_logits(fixed_logits, logits_shape, device, results);
}

}  // namespace ortgen
