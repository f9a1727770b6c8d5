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
struct X86Features {
  bool avx2 = false, avx_vnni = false, avx512_vnni = false;
};

// Not __builtin_cpu_supports, which says no to everything in a DLL that Zig links.
X86Features x86_features() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax, ebx, ecx, edx, saved;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has(ecx, bit_OSXSAVE | bit_FMA | bit_F16C)) return {};
  // The system must also save the registers when it switches threads.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (!has(saved, kYmmState) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has(ebx, bit_AVX2)) return {};
  const bool avx512 = has(saved, kZmmState) && has(ebx, bit_AVX512F | bit_AVX512BW) && has(ecx, bit_AVX512VNNI);
  const bool avx_vnni = eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has(eax, bit_AVXVNNI);
  return {.avx2 = true, .avx_vnni = avx_vnni, .avx512_vnni = avx512};
}
#endif

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  const X86Features features = x86_features();
  if (features.avx512_vnni) found.push_back(&kAvx512Vnni);
  if (features.avx_vnni) found.push_back(&kAvxVnni);
  if (features.avx2) found.push_back(&kAvx2);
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
