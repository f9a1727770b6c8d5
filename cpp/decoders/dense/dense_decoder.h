// The decoder for graphs that take a batch's cache as dense tensors, fed as they were exported.
#pragma once

#include <memory>

#include "decoders/dense/decoder_contract.h"
#include "model/decoder.h"

namespace ortgen {

// `model` must outlive it.
std::unique_ptr<Decoder> make_dense_decoder(const Model& model, DecoderContract contract);

}  // namespace ortgen
