// The search's Grammar, on llguidance's Python package.
#pragma once

#include <pybind11/pytypes.h>

#include <memory>

#include "search/grammar.h"

namespace ortgen::bindings {

// `matcher` is an llguidance.LLMatcher at the start of its grammar. It is only ever copied.
std::shared_ptr<const Grammar> to_grammar(pybind11::object matcher);

}  // namespace ortgen::bindings
