// Tests the instruction sets named on the command line, or else all that this CPU runs.
#include <algorithm>

#include "kernel_tests.h"
#include "kernels/isa.h"

namespace ortgen::kernels {
extern const Kernels kAvxVnni, kAvx512Vnni;
}

int main(int count, char** arguments) {
  using namespace ortgen;
  std::vector<const kernels::Kernels*> available = kernels::supported();
#ifdef ORTGEN_EMULATED_INTRINSICS
  if (available[0] != &kernels::kAvx512Vnni) available.push_back(&kernels::kAvx512Vnni);
#endif
#ifdef ORTGEN_EMULATED_AVX_VNNI
  available.push_back(&kernels::kAvxVnni);
#endif
  std::vector<std::string> wanted(arguments + 1, arguments + count);
  for (const kernels::Kernels* kernels : available) {
    if (count > 1 && !std::erase(wanted, kernels->name)) continue;
    std::printf("%s\n", kernels->name);
    testing::test_linear(*kernels);
    testing::test_recurrent(*kernels);
    testing::test_rows(*kernels);
    testing::test_attention(*kernels);
  }
  for (const std::string& name : wanted) testing::check(false, name + " does not run here");
  return testing::report();
}
