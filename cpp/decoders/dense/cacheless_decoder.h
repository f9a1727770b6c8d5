// The decoder for graphs with no cache, which are sent the whole sequence at every step.
#pragma once

#include <memory>

#include "decoders/dense/decoder_contract.h"
#include "model/decoder.h"

namespace ortgen {

std::unique_ptr<Decoder> make_cacheless_decoder(Session& session, DecoderContract contract);

}  // namespace ortgen
