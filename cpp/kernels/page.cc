#include "kernels/page.h"

namespace ortgen::kernels {
namespace {

float element(PageFormat format, const std::byte* page, size_t index, size_t scale_index) {
  if (!format.integer()) return reinterpret_cast<const float*>(page)[index];
  const float scale = reinterpret_cast<const float*>(page + format.scales_start())[scale_index];
  return scale * (format.bits == 16 ? reinterpret_cast<const int16_t*>(page)[index]
                                    : reinterpret_cast<const int8_t*>(page)[index]);
}

}  // namespace

void read_key(PageFormat format, const std::byte* page, size_t slot, float* key) {
  for (size_t i = 0; i < format.head_size; ++i) key[i] = element(format, page, format.key_index(slot, i), slot);
}

void read_value(PageFormat format, const std::byte* page, size_t slot, float* value) {
  for (size_t i = 0; i < format.head_size; ++i)
    value[i] = element(format, page, format.value_index(slot, i), kPageTokens + slot);
}

}  // namespace ortgen::kernels
