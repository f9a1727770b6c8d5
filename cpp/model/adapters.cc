#include "model/adapters.h"

#include "os/os.h"
#include "runtime/errors.h"
#include "runtime/ort.h"

namespace ortgen {

void Adapters::load(const std::string& path, const std::string& name) {
  std::scoped_lock lock(mutex_);
  check_unused(name);
  try {
    OrtLoraAdapter* weights = Ort::LoraAdapter::CreateLoraAdapter(os::native_path(path), nullptr).release();
    loaded_[name] = std::make_shared<Adapter>(Adapter{{weights, Ort::GetApi().ReleaseLoraAdapter}});
  } catch (const Ort::Exception& error) {
    throw ModelError("cannot load the adapter ", path, ": it may be truncated, or not an .onnx_adapter file (",
                     error.what(), ")");
  }
}

void Adapters::add(std::shared_ptr<const Conditioning> conditioning, const std::string& name) {
  std::scoped_lock lock(mutex_);
  check_unused(name);
  loaded_[name] = std::make_shared<Adapter>(Adapter{nullptr, std::move(conditioning)});
}

void Adapters::check_unused(const std::string& name) const {
  if (loaded_.contains(name)) throw ArgumentError("an adapter named '", name, "' is already loaded");
}

void Adapters::unload(const std::string& name) {
  std::scoped_lock lock(mutex_);
  if (named(name).use_count() > 1) throw ArgumentError("the adapter '", name, "' is in use by a generator");
  loaded_.erase(name);
}

std::shared_ptr<Adapter> Adapters::find(const std::string& name) const {
  std::scoped_lock lock(mutex_);
  return named(name);
}

const std::shared_ptr<Adapter>& Adapters::named(const std::string& name) const {
  const auto found = loaded_.find(name);
  if (found == loaded_.end()) throw ArgumentError("no adapter named '", name, "' is loaded");
  return found->second;
}

}  // namespace ortgen
