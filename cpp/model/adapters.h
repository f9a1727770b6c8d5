// LoRA adapters, loaded by name for one model.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

struct OrtLoraAdapter;

namespace ortgen {

class Conditioning;
class Model;

// One of the two is set.
struct Adapter {
  std::shared_ptr<OrtLoraAdapter> weights;           // For a graph that takes them as inputs.
  std::shared_ptr<const Conditioning> conditioning;  // For our kernels.
};

// Safe to use from several threads.
class Adapters {
 public:
  explicit Adapters(std::shared_ptr<Model> model) : model_(std::move(model)) {}

  void load(const std::string& path, const std::string& name);
  void add(std::shared_ptr<const Conditioning> conditioning, const std::string& name);
  // Throws while a generator has it active.
  void unload(const std::string& name);
  std::shared_ptr<Adapter> find(const std::string& name) const;
  const Model& model() const { return *model_; }

 private:
  const std::shared_ptr<Adapter>& named(const std::string& name) const;
  void check_unused(const std::string& name) const;

  std::shared_ptr<Model> model_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Adapter>> loaded_;
};

}  // namespace ortgen
