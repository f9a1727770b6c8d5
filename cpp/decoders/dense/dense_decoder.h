// The decoder for graphs with a cache, fed as they were exported.
#pragma once

#include <memory>

#include "decoders/dense/graph_capture.h"
#include "model/decoder.h"
#include "model/graph_contract.h"

namespace ortgen {

std::unique_ptr<Decoder> make_stock_decoder(Session& session, GraphContract contract, size_t context_length,
                                            SessionOpener open_capturing);

}  // namespace ortgen
