// The decoder for a graph whose attention the compiler has replaced: any mix of sequences in one pass, with no padding.
#pragma once

#include <memory>

#include "decoders/paged/backend.h"

namespace ortgen {

std::unique_ptr<Decoder> make_paged_decoder(std::unique_ptr<PagedBackend> backend, size_t vocab_size);

}  // namespace ortgen
