#include "model/tower.h"

#include "model/model.h"
#include "runtime/errors.h"
#include "runtime/session.h"

namespace ortgen {

FloatOutput run_tower(const Model& model, const std::map<std::string, HostTensor>& tensors, const std::string& output) {
  Session& session = model.session();
  std::vector<NamedTensor> inputs;
  for (const TensorInfo& input : session.inputs()) {
    const auto given = tensors.find(input.name);
    if (given == tensors.end()) throw ModelError("the vision graph has the extra input '", input.name, "'");
    const HostTensor& tensor = given->second;
    if (tensor.type == ElementType::kFloat32) {
      inputs.push_back({&input.name, fill_floats(input, tensor)});
    } else if (tensor.type == ElementType::kInt64) {
      const std::span values(reinterpret_cast<const int64_t*>(tensor.bytes.data()), element_count(tensor.shape));
      inputs.push_back(fill_integers(input, tensor.shape, values));
    } else {
      throw ArgumentError("'", input.name, "' must be float32 or int64, not ", element_name(tensor.type));
    }
    Shape& shape = inputs.back().tensor.shape;
    if (shape.size() < input.shape.size()) shape.insert(shape.begin(), input.shape.size() - shape.size(), 1);
  }
  return run_for_floats(model, session, inputs, session.find_output(output) ? output : session.outputs().at(0).name);
}

}  // namespace ortgen
