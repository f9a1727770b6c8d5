#include "bindings/guidance.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "bindings/gil.h"
#include "runtime/errors.h"

namespace ortgen::bindings {
namespace {

namespace py = pybind11;

class LlguidanceMatcher final : public Grammar, public GrammarMatcher {
 public:
  explicit LlguidanceMatcher(py::object matcher) : matcher_(std::move(matcher)) {}

  ~LlguidanceMatcher() override {
    const WithGil gil;
    matcher_.release().dec_ref();
  }

  std::unique_ptr<GrammarMatcher> start() const override {
    const WithGil gil;
    return std::make_unique<LlguidanceMatcher>(call_python(matcher_.attr("deep_copy")));
  }

  void advance(std::span<const int32_t> tokens) override {
    const WithGil gil;
    call_python(matcher_.attr("consume_tokens"), std::vector(tokens.begin(), tokens.end()));
    check();
  }

  void write_allowed(std::span<uint32_t> bits) override {
    const WithGil gil;
    const py::bytes mask = call_python(matcher_.attr("compute_bitmask"));
    check();
    const std::string_view bytes = mask;  // The tokenizer may know more tokens than the model, or fewer.
    std::ranges::fill(bits, 0);
    std::memcpy(bits.data(), bytes.data(), std::min(bytes.size(), bits.size_bytes()));
  }

  std::vector<int32_t> forced_tokens() override {
    const WithGil gil;
    return call_python(matcher_.attr("compute_ff_tokens")).cast<std::vector<int32_t>>();
  }

 private:
  // llguidance does not raise: a matcher that fails stays in an error state.
  void check() const {
    if (!matcher_.attr("is_error")().cast<bool>()) return;
    const auto message = matcher_.attr("get_error")().cast<std::string>();
    throw ArgumentError("the guidance cannot go on: ", message.substr(0, message.find('\n')));
  }

  py::object matcher_;
};

}  // namespace

std::shared_ptr<const Grammar> to_grammar(py::object matcher) {
  return std::make_shared<LlguidanceMatcher>(std::move(matcher));
}

}  // namespace ortgen::bindings
