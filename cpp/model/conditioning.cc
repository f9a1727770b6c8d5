#include "model/conditioning.h"

#include <string_view>

#include "model/embedder.h"
#include "model/model.h"
#include "ops/cross_pages.h"
#include "runtime/errors.h"
#include "runtime/ort.h"

namespace ortgen {
namespace {

void check_source(std::span<const int32_t> source, const ModelSpec& spec) {
  if (source.empty()) throw ArgumentError("the source must have at least one token, of type int32");
  if (source.size() > spec.conditioning->source_limit) {
    throw ArgumentError("the source has ", source.size(), " tokens, but this model reads at most ",
                        spec.conditioning->source_limit);
  }
  for (const int32_t token : source) {
    if (token < 0 || static_cast<size_t>(token) >= spec.vocab_size)
      throw ArgumentError("the source has the token id ", token, ", outside the vocabulary of ", spec.vocab_size);
  }
}

}  // namespace

Conditioning::Conditioning(std::shared_ptr<const Model> model, HostTensor features)
    : model_(std::move(model)),
      features_(std::move(features)),
      hash_(std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(features_.bytes.data()), features_.bytes.size()})) {
  if (!model_->spec().conditioning) throw ArgumentError("this model takes nothing but tokens");
  if (model_->spec().conditioning->source_limit) {
    check_source(source(), model_->spec());
  } else if (features_.type != ElementType::kFloat32) {
    throw ArgumentError("features must be float32");
  }
}

Conditioning::Conditioning(std::shared_ptr<const Model> model, std::shared_ptr<const LowRankAdapter> adapter)
    : model_(std::move(model)), features_(), for_operations_{.adapter = std::move(adapter)} {
  if (model_->spec().conditioning || !model_->main_graph().is_tuned_whole())
    throw ArgumentError("only a text model that is tuned whole can choose among adapters");
}

Conditioning::Conditioning(std::shared_ptr<const Model> model, Spans spans, const Conditioning* base)
    : model_(std::move(model)),
      features_(),
      for_operations_{.adapter = base ? base->for_operations_.adapter : nullptr, .spans = std::move(spans)} {
  if (!model_->embedder()) throw ArgumentError("this model takes no images");
  if (base) model_->check_conditioning(base);
  for (const Span& span : this->spans().list()) {
    if (const size_t width = model_->embedder()->width(); span.embeddings->width() != width)
      throw ModelError("the image's features are ", span.embeddings->width(), " wide, but the embeddings ", width);
  }
}

size_t Conditioning::bytes() const {
  size_t total = features_.bytes.size() + derived_bytes_;
  for (const Span& span : spans().list()) total += span.embeddings->bytes();
  return total;
}

std::span<const int32_t> Conditioning::source() const {
  if (features_.type != ElementType::kInt32) return {};
  return {reinterpret_cast<const int32_t*>(features_.bytes.data()), features_.bytes.size() / sizeof(int32_t)};
}

std::shared_ptr<const Conditioning::Tensors> Conditioning::derived(const std::function<Tensors()>& encode) const {
  const std::scoped_lock lock(mutex_);
  if (!derived_) merge(encode());
  return derived_;
}

void Conditioning::add_derived(Tensors tensors) const {
  const std::scoped_lock lock(mutex_);
  merge(std::move(tensors));
}

void Conditioning::derive_cross_pages(const std::function<std::shared_ptr<const CrossPages>()>& derive) const {
  const std::scoped_lock lock(mutex_);
  if (for_operations_.cross_pages) return;
  for_operations_.cross_pages = derive();
  derived_bytes_ = for_operations_.cross_pages->memory.size();
}

void Conditioning::merge(Tensors tensors) const {
  auto all = std::make_shared<Tensors>(derived_ ? *derived_ : Tensors());
  all->merge(tensors);
  size_t bytes = 0;
  for (const auto& [name, tensor] : *all) bytes += tensor->GetTensorSizeInBytes();
  derived_ = std::move(all);
  derived_bytes_ = bytes;
}

// The hash settles nearly every case. The bytes are compared too, since a collision would give wrong tokens.
size_t agreed_length(const Conditioning* a, const Conditioning* b) {
  if (a == b) return SIZE_MAX;
  const auto adapter_of = [](const Conditioning* own) { return own ? own->for_operations_.adapter.get() : nullptr; };
  const bool same_features = a && b ? a->hash_ == b->hash_ && a->features_.shape == b->features_.shape &&
                                          a->features_.bytes == b->features_.bytes
                                    : (a ? a : b)->features_.bytes.empty();
  return same_features && adapter_of(a) == adapter_of(b) ? spans_of(a).agreed_length(spans_of(b)) : 0;
}

const Spans& spans_of(const Conditioning* conditioning) {
  static const Spans none;
  return conditioning ? conditioning->spans() : none;
}

}  // namespace ortgen
