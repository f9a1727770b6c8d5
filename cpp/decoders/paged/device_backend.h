// The paged decoder's back end on a device: ONNX Runtime's PagedAttention.
#pragma once

#include <memory>

#include "decoders/paged/backend.h"

namespace ortgen {

class Model;

// `model` must outlive it.
std::unique_ptr<PagedBackend> make_device_backend(const Model& model);

}  // namespace ortgen
