#include "text/tokenizer.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "runtime/errors.h"
#include "text/tokenizer_stream.h"

namespace ortgen::bindings {
namespace {

using namespace py::literals;

// Calls an ortgen.text.vocabulary.Vocabulary.
class PythonCodec final : public Codec {
 public:
  explicit PythonCodec(py::object vocabulary)
      : vocabulary_(std::move(vocabulary)),
        size_(vocabulary_.attr("size").cast<int32_t>()),
        special_ids_(vocabulary_.attr("special_ids").cast<std::vector<int32_t>>()) {
    std::ranges::sort(special_ids_);
  }

  ~PythonCodec() override {
    const WithGil gil;
    vocabulary_.release().dec_ref();
  }

  std::vector<std::vector<int32_t>> encode(const std::vector<std::string>& texts,
                                           bool add_special_tokens) const override {
    const WithGil gil;
    return call_python(vocabulary_.attr("encode"), texts, add_special_tokens).cast<std::vector<std::vector<int32_t>>>();
  }

  std::string decode(std::span<const int32_t> tokens, bool skip_special_tokens) const override {
    const WithGil gil;
    const std::vector<int32_t> ids(tokens.begin(), tokens.end());
    return call_python(vocabulary_.attr("decode"), ids, skip_special_tokens).cast<std::string>();
  }

  bool has_text(int32_t token, bool skip_special_tokens) const override {
    return token < size_ && !(skip_special_tokens && std::ranges::binary_search(special_ids_, token));
  }

 private:
  py::object vocabulary_;
  int32_t size_;
  std::vector<int32_t> special_ids_;
};

std::string decode_one(TokenizerStream& stream, py::handle token) {
  const auto tokens = to_tokens(token, "token");
  if (tokens.size() != 1) throw ArgumentError("a stream decodes one token at a time, not ", tokens.size());
  return stream.decode(tokens[0]);
}

std::vector<std::string> decode_batch(const Tokenizer& tokenizer, py::handle tokens) {
  std::vector<std::string> texts;
  for (const auto& row : to_token_rows(tokens, "tokens").rows) texts.push_back(tokenizer.decode(row));
  return texts;
}

void bind_stream(py::module_& module) {
  sealed_class<TokenizerStream>(module, "TokenizerStream",
                                "Decodes tokens one at a time; see `Tokenizer.create_stream`.")
      .def("decode", &decode_one, "token"_a, "The text that this token completes: whole characters, or nothing yet.")
      .def(
          "flush", [](TokenizerStream& self) { return self.flush(); },
          "The text that was held back. Call it when no more tokens will come.")
      .def_property_readonly(
          "stop_index", [](const TokenizerStream& self) { return self.stop_index(); },
          "The index of the stop string that ended the text, or None.");
}

void bind_stop_strings(py::module_& module) {
  py::class_<StopStrings>(module, "StopStrings", "Cuts text that arrives in pieces at the first stop string.")
      .def(py::init<std::vector<std::string>>(), "strings"_a)
      .def("push", &StopStrings::push, "piece"_a)
      .def("push_hidden", &StopStrings::push_hidden, "spelling"_a)
      .def("flush", &StopStrings::flush)
      .def("match", &StopStrings::match);
}

}  // namespace

void bind_tokenizer(py::module_& module) {
  bind_stream(module);
  bind_stop_strings(module);
  py::class_<Tokenizer, std::shared_ptr<Tokenizer>>(module, "Tokenizer", "The core of `ortgen.Tokenizer`.")
      .def(py::init([](py::object vocabulary, int32_t vocab_size, int32_t pad_token_id) {
             return Tokenizer(std::make_shared<PythonCodec>(std::move(vocabulary)), vocab_size, pad_token_id);
           }),
           "vocabulary"_a, "vocab_size"_a, "pad_token_id"_a)
      .def_property_readonly(
          "pad_token_id", [](const Tokenizer& self) { return self.pad_token_id(); },
          "The id that pads the rows of a batch.")
      .def(
          "decode", [](const Tokenizer& self, py::handle tokens) { return self.decode(to_tokens(tokens, "tokens")); },
          "tokens"_a, "The text of one row of token ids.")
      .def("decode_batch", &decode_batch, "tokens"_a, "The text of each row of token ids.")
      .def(
          "encode", [](const Tokenizer& self, const std::string& text) { return move_to_numpy(self.encode(text)); },
          "text"_a)
      .def(
          "encode_batch",
          [](const Tokenizer& self, const std::vector<std::string>& texts) {
            auto batch = self.encode_batch(texts);
            return move_to_numpy(std::move(batch.tokens), {batch.rows, batch.columns});
          },
          "texts"_a)
      .def(
          "create_stream",
          [](const Tokenizer& self, std::vector<std::string> stop, py::handle context) {
            return TokenizerStream(self, std::move(stop), to_tokens(context, "context"));
          },
          "stop"_a, "context"_a)
      .def(
          "set_options",
          [](Tokenizer& self, std::optional<bool> add_special_tokens, std::optional<bool> skip_special_tokens) {
            self.set_options({add_special_tokens.value_or(self.options().add_special_tokens),
                              skip_special_tokens.value_or(self.options().skip_special_tokens)});
          },
          "add_special_tokens"_a = py::none(), "skip_special_tokens"_a = py::none());
}

}  // namespace ortgen::bindings
