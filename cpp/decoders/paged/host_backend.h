// The paged decoder's back end on the CPU: a batch plan for our own operators.
#pragma once

#include <memory>

#include "decoders/paged/backend.h"
#include "model/spec.h"

namespace ortgen {

class Session;
class TunedProgram;

// All three must outlive it.
std::unique_ptr<PagedBackend> make_host_backend(Session& session, const TunedProgram& program, const ModelSpec& spec);

}  // namespace ortgen
