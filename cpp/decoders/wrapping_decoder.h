// A decoder that adds to another's passes. All that it does not override goes to that one.
#pragma once

#include <memory>

#include "model/decoder.h"

namespace ortgen {

class WrappingDecoder : public Decoder {
 public:
  explicit WrappingDecoder(std::unique_ptr<Decoder> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<Sequence> create_sequence(SharedConditioning conditioning) override {
    return inner_->create_sequence(std::move(conditioning));
  }
  CacheCosts cache_costs() const override { return inner_->cache_costs(); }
  void expect_tokens(size_t tokens) override { inner_->expect_tokens(tokens); }
  void release_spare_memory() override { inner_->release_spare_memory(); }
  size_t cache_bytes_in_use() const override { return inner_->cache_bytes_in_use(); }

 protected:
  const std::unique_ptr<Decoder> inner_;
};

}  // namespace ortgen
