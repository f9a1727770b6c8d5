// Choosing the instruction set at run time.
#pragma once

#include <vector>

#include "kernels/kernels.h"

namespace ortgen::kernels {

// The kernels that this CPU can run, fastest first. The last is always "portable".
const std::vector<const Kernels*>& supported();

// Those named by ORTGEN_ISA, else the fastest. Throws std::invalid_argument if this CPU cannot run the ones named.
const Kernels& selected();

}  // namespace ortgen::kernels
