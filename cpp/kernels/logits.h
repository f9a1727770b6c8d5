// Passes over a row of logits, for the search.
#pragma once

#include <cstddef>
#include <span>

namespace ortgen::kernels {

// Both pass over NaNs. With nothing else, they give -infinity and 0.
float max_value(std::span<const float> values);
size_t argmax(std::span<const float> values);  // The first of equals.

// output = exp((values - shift) * scale), and returns its sum. Exponents below -87, -infinity too, give exactly 0.
// `output` has the size of `values`, and may be the same memory.
float exp_shifted(std::span<const float> values, float shift, float scale, std::span<float> output);

}  // namespace ortgen::kernels
