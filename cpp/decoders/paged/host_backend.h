// The paged decoder's back end on the CPU: a batch plan for our own operators.
#pragma once

#include <memory>

#include "decoders/paged/backend.h"

namespace ortgen {

class Model;

// The model's decoder graph is tuned whole. The model must outlive it.
std::unique_ptr<PagedBackend> make_host_backend(const Model& model);

}  // namespace ortgen
