// The decoder for graphs with no cache, which are sent the whole sequence at every step.
#pragma once

#include <memory>

#include "model/decoder.h"
#include "model/graph_contract.h"

namespace ortgen {

std::unique_ptr<Decoder> make_cacheless_decoder(Session& session, GraphContract contract);

}  // namespace ortgen
