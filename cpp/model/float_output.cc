#include "model/float_output.h"

#include "model/graph_call.h"
#include "model/run_context.h"

namespace ortgen {

FloatOutput run_for_floats(const Model& model, Session& session, std::span<const NamedTensor> inputs,
                           const std::string& name) {
  RunContext context(model);
  GraphCall call(session, context);
  for (const NamedTensor& input : inputs) call.input(*input.name, tensor_view(input.tensor));
  call.output(name);
  FloatOutput output;
  Device& device = *session.device();
  device.execute([&] {  // Its result must be freed there too.
    const Ort::Value result = std::move(call.run().front());
    const auto info = result.GetTensorTypeAndShapeInfo();
    const Shape found = info.GetShape();
    output = {{found.begin(), found.end()}, std::vector<float>(info.GetElementCount())};
    const bool on_host = is_on_host(result);
    const HostTensor fetched = on_host ? HostTensor() : copy_to_host(result, device);
    convert_to_float(on_host ? result.GetTensorRawData() : fetched.bytes.data(),
                     static_cast<ElementType>(info.GetElementType()), output.values.size(), output.values.data());
  });
  return output;
}

}  // namespace ortgen
