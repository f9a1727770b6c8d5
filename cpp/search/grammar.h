// A constraint on the generated tokens. The bindings implement it with llguidance.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace ortgen {

// A position in a grammar. Each call throws ArgumentError if the grammar cannot go on.
class GrammarMatcher {
 public:
  virtual ~GrammarMatcher() = default;
  virtual void advance(std::span<const int32_t> tokens) = 0;
  // Sets one bit for each token that may come next. EOS may, once the text is complete.
  virtual void write_allowed(std::span<uint32_t> bits) = 0;
  // The tokens that must come next; often none.
  virtual std::vector<int32_t> forced_tokens() = 0;
};

// Safe to share between threads.
class Grammar {
 public:
  virtual ~Grammar() = default;
  virtual std::unique_ptr<GrammarMatcher> start() const = 0;
};

}  // namespace ortgen
