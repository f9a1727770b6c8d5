// AArch64 NEON with the int8 matrix extension, whose instruction multiplies 2 rows by 2 outputs over 8 inputs.
#include "kernels/simd/neon_vectors.h"

namespace ortgen::kernels {
namespace {

constexpr size_t kNarrowRows = 3, kWideRows = 4, kFloatRows = 6, kWidePanels = 1;

template <int kBits>
struct Unpacked {
  int8x16_t tiles[4][4][2];  // [four outputs][eight inputs][two of those outputs]
};

template <int kBits>
ORTGEN_INLINE void unpack(const std::byte* groups, Unpacked<kBits>& unpacked) {
  for (size_t part = 0; part < 4; ++part) {
    for (size_t step = 0; step < 4; ++step) {
      const int32x4_t first = vreinterpretq_s32_s8(centred_weights<kBits>(groups, 2 * step, part));
      const int32x4_t second = vreinterpretq_s32_s8(centred_weights<kBits>(groups, 2 * step + 1, part));
      unpacked.tiles[part][step][0] = vreinterpretq_s8_s32(vzip1q_s32(first, second));
      unpacked.tiles[part][step][1] = vreinterpretq_s8_s32(vzip2q_s32(first, second));
    }
  }
}

template <int kBits>
ORTGEN_INLINE void wide_dot(const Unpacked<kBits>* weights, const QuantisedBlock* input, size_t stride,
                            Floats (&dots)[kWideRows][kWidePanels]) {
#pragma GCC unroll 2
  for (size_t r = 0; r < kWideRows; r += 2) {
    int8x16_t activations[4];
    for (size_t step = 0; step < 4; ++step)
      activations[step] =
          vcombine_s8(vld1_s8(input[r * stride].values + 8 * step), vld1_s8(input[(r + 1) * stride].values + 8 * step));
#pragma GCC unroll 4
    for (size_t part = 0; part < 4; ++part) {
      int32x4_t sums[2] = {vdupq_n_s32(0), vdupq_n_s32(0)};  // Each is [2 rows][2 outputs].
      for (size_t step = 0; step < 4; ++step)
        for (size_t i = 0; i < 2; ++i) sums[i] = vmmlaq_s32(sums[i], activations[step], weights->tiles[part][step][i]);
      dots[r][0].part[part] = vcvtq_f32_s32(vcombine_s32(vget_low_s32(sums[0]), vget_low_s32(sums[1])));
      dots[r + 1][0].part[part] = vcvtq_f32_s32(vcombine_s32(vget_high_s32(sums[0]), vget_high_s32(sums[1])));
    }
  }
}

}  // namespace
}  // namespace ortgen::kernels

#include "kernels/generic/table.h"

namespace ortgen::kernels {
extern constexpr Kernels kNeonI8mm = make_table("neon_i8mm");
}
