#include "kernels/isa.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ortgen::kernels {

extern const Kernels kPortable, kAvx2, kAvx512Vnni, kNeonDot;

namespace {

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) found.push_back(&kAvx512Vnni);
    found.push_back(&kAvx2);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&kNeonDot);
#elif defined(__aarch64__) && defined(__APPLE__)
  found.push_back(&kNeonDot);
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
