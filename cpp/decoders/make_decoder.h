// Chooses what stands behind the seam, from what a model's graphs declare.
#pragma once

#include <memory>

#include "model/decoder.h"

namespace ortgen {

class Model;

// Null for a model that only encodes. Throws ModelError where the spec and the graphs disagree.
std::unique_ptr<Decoder> make_decoder(const Model& model);

}  // namespace ortgen
