#include "kernels/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "os/os.h"

namespace ortgen::kernels {

extern const Kernels kPortable, kAvx2, kAvxVnni, kAvx512Vnni, kNeonDot, kNeonI8mm;

namespace {

#if defined(__x86_64__)
// Clang's __builtin_cpu_supports knows it only from version 19.
bool has_avx_vnni() {
  unsigned eax = 0, ebx, ecx, edx;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}
#endif

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) found.push_back(&kAvx512Vnni);
    if (has_avx_vnni()) found.push_back(&kAvxVnni);
    found.push_back(&kAvx2);
  }
#elif defined(__aarch64__)
  if (const os::ArmFeatures features = os::arm_features(); features.dot_product) {
    if (features.i8mm) found.push_back(&kNeonI8mm);
    found.push_back(&kNeonDot);
  }
#endif
  found.push_back(&kPortable);
  return found;
}

}  // namespace

const std::vector<const Kernels*>& supported() {
  static const std::vector<const Kernels*> found = detect();
  return found;
}

const Kernels& selected() {
  const char* wanted = std::getenv("ORTGEN_ISA");
  if (!wanted || !*wanted) return *supported().front();
  std::string names;
  for (const Kernels* kernels : supported()) {
    if (kernels->name == std::string(wanted)) return *kernels;
    names += std::string(names.empty() ? "" : ", ") + kernels->name;
  }
  throw std::invalid_argument("ORTGEN_ISA is '" + std::string(wanted) + "', but this CPU runs only: " + names);
}

}  // namespace ortgen::kernels
