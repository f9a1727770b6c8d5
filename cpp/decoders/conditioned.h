// Gives a paged decoder the pages that its cross-attention reads.
#pragma once

#include <memory>

#include "model/decoder.h"

namespace ortgen {

class Model;

// Before a pass, each conditioning that is new goes through the model's other graphs: the encoder, and then the prefill
// graph. The compiler has cut the last of them down to the keys and values of cross-attention, with a row for each
// position. Meanwhile `inner` is free for other threads.
std::unique_ptr<Decoder> with_cross_pages(std::unique_ptr<Decoder> inner, const Model& model);

}  // namespace ortgen
