// AArch64 NEON with the dot-product extension.
#include "kernels/simd/neon_vectors.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kNarrowRows = 3, kWideRows = 3, kFloatRows = 6, kWidePanels = 1;

// As an int8 record's.
template <int kBits>
struct Unpacked {
  int8x16_t groups[8][4];
};

template <int kBits>
ORTGEN_INLINE void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  for (size_t group = 0; group < 8; ++group)
    for (size_t part = 0; part < 4; ++part) unpacked.groups[group][part] = centred_weights<kBits>(groups, group, part);
}

template <int kBits>
ORTGEN_INLINE void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
                            Floats (&dots)[kWideRows][kWidePanels]) {
  Floats rows[kWideRows];
  dot<8>(reinterpret_cast<const std::byte*>(weights), input, stride, rows);
  for (size_t r = 0; r < kWideRows; ++r) dots[r][0] = rows[r];
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kNeonDot = make_table("neon_dot");
}
