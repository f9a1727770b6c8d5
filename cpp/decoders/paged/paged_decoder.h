// The decoder for a graph whose attention the rewrite has replaced: any mix of sequences in one pass, with no padding.
#pragma once

#include <memory>

#include "model/decoder.h"
#include "model/spec.h"

namespace ortgen {

class Session;
class TunedProgram;

// All three must outlive the decoder.
std::unique_ptr<Decoder> make_paged_decoder(Session& session, const TunedProgram& program, const ModelSpec& spec);

}  // namespace ortgen
