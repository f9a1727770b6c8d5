// Each checks one instruction set's kernels against plain loops in double precision.
#pragma once

#include "check.h"
#include "kernels/kernels.h"

namespace ortgen::testing {

void test_linear(const kernels::Kernels& kernels);
void test_recurrent(const kernels::Kernels& kernels);
void test_rows(const kernels::Kernels& kernels);
void test_attention(const kernels::Kernels& kernels);

}  // namespace ortgen::testing
