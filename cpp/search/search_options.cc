#include "search/search_options.h"

#include <algorithm>
#include <limits>

#include "runtime/errors.h"

namespace ortgen {
namespace {

constexpr double kAny = -std::numeric_limits<double>::infinity();
constexpr double kMaxRows = 65536;
// Below this, dividing by the temperature overflows, and the top token has all the weight anyway.
constexpr float kColdest = 1e-10f;

constexpr OptionField<SearchOptions> kSearchFields[] = {
    {"batch_size", &SearchOptions::batch_size, 1, kMaxRows},
    {"blank_penalty", &SearchOptions::blank_penalty, kAny},
    {"chunk_size", &SearchOptions::chunk_size},
    {"diversity_penalty", &SearchOptions::diversity_penalty},
    {"do_sample", &SearchOptions::do_sample},
    {"early_stopping", &SearchOptions::early_stopping},
    {"frequency_penalty", &SearchOptions::frequency_penalty, -1e6, 1e6},
    {"length_penalty", &SearchOptions::length_penalty, kAny},
    {"max_length", &SearchOptions::max_length},
    {"max_new_tokens", &SearchOptions::max_new_tokens},
    {"min_length", &SearchOptions::min_length},
    {"min_new_tokens", &SearchOptions::min_new_tokens},
    {"min_p", &SearchOptions::min_p, 0, 1},
    {"no_repeat_ngram_size", &SearchOptions::no_repeat_ngram_size},
    {"num_beams", &SearchOptions::num_beams, 1, 1024},
    {"num_return_sequences", &SearchOptions::num_return_sequences, 1},
    {"past_present_share_buffer", &SearchOptions::past_present_share_buffer},
    {"presence_penalty", &SearchOptions::presence_penalty, -1e6, 1e6},
    {"random_seed", &SearchOptions::random_seed, -1},
    {"repetition_penalty", &SearchOptions::repetition_penalty, 1e-6},
    {"temperature", &SearchOptions::temperature},
    {"top_k", &SearchOptions::top_k},
    {"top_p", &SearchOptions::top_p, 0, 1},
};

}  // namespace

void SearchOptions::set(std::string_view name, OptionValue value) {
  set_option<SearchOptions>(kSearchFields, *this, name, value);
}

NamedOptions SearchOptions::list() const { return list_options<SearchOptions>(kSearchFields, *this); }

void SearchOptions::set_logit_bias(const std::vector<std::pair<int64_t, double>>& bias, size_t vocab_size) {
  for (const auto& [token, value] : bias) {
    if (token < 0 || static_cast<size_t>(token) >= vocab_size) {
      throw ArgumentError("logit_bias: token id ", token, " is outside the vocabulary of ", vocab_size, " tokens");
    }
    if (!(value <= std::numeric_limits<float>::max())) {
      throw ArgumentError("logit_bias: the bias of token ", token, " must be finite or -inf; got ", value);
    }
  }
  logit_bias.assign(bias.begin(), bias.end());
}

void SearchOptions::check() const {
  if (num_return_sequences > num_beams) {
    throw ArgumentError("num_return_sequences (", num_return_sequences, ") must be at most num_beams (", num_beams,
                        "); for several samples, repeat the prompt in a batch");
  }
  if (blank_penalty != 0) throw ArgumentError("blank_penalty (", blank_penalty, ") is not supported; set it to 0");
  if (num_beams == 1) return;
  if (samples()) throw ArgumentError("beam search (num_beams=", num_beams, ") cannot sample; set do_sample=False");
  if (diversity_penalty != 0) {
    throw ArgumentError("diversity_penalty (", diversity_penalty, ") is not supported; set it to 0");
  }
}

size_t SearchOptions::length_limit(size_t prompt_length) const {
  return max_new_tokens == 0 ? max_length : std::min(max_length, prompt_length + max_new_tokens);
}

bool SearchOptions::samples() const {
  // onnxruntime-genai reads top_k = top_p = 0 as an empty nucleus, which leaves the top token.
  const bool empty_nucleus = top_k == 0 && top_p == 0 && min_p == 0;
  return do_sample && top_k != 1 && temperature >= kColdest && !empty_nucleus;
}

}  // namespace ortgen
