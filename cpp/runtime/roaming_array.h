// An array that lives on the host or on a device, and is copied only when the other side asks for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/device.h"

namespace ortgen {

// Copies of a RoamingArray share one buffer, which keeps its device alive. T is float or int32_t.
template <class T>
class RoamingArray {
 public:
  RoamingArray() = default;

  // Uninitialised, on the host.
  explicit RoamingArray(size_t size) : state_(std::make_shared<State>()) {
    state_->size = size;
    state_->host = std::make_unique_for_overwrite<T[]>(size);
  }

  // A copy of `values`, on the host.
  explicit RoamingArray(std::span<const T> values) : RoamingArray(values.size()) {
    std::ranges::copy(values, state_->host.get());
  }

  // Uninitialised, on `device`.
  RoamingArray(size_t size, const std::shared_ptr<Device>& device) : state_(std::make_shared<State>()) {
    state_->size = size;
    if (device->is_host() || size == 0) {
      state_->host = std::make_unique_for_overwrite<T[]>(size);
    } else {
      state_->remote = device->allocate(size * sizeof(T));
      state_->on_host = false;
    }
  }

  size_t size() const { return state_ ? state_->size : 0; }
  bool empty() const { return size() == 0; }
  bool on_host() const { return !state_ || state_->on_host; }

  // The values, to read or write on the host. Valid while any copy of this array lives.
  std::span<T> host() const {
    if (!state_) return {};
    std::scoped_lock lock(state_->mutex);
    if (!state_->on_host) {
      if (!state_->host) state_->host = std::make_unique_for_overwrite<T[]>(state_->size);
      state_->remote.device->download({state_->remote.data(), kElementType<T>}, state_->host.get(), state_->size);
      state_->on_host = true;
    }
    return {state_->host.get(), state_->size};
  }

  // The values, to read or write on `device`: an address there, which may be an opaque handle.
  void* on(const std::shared_ptr<Device>& device) const {
    if (device->is_host() || empty()) return host().data();
    if (state_->remote.device != device) host();
    std::scoped_lock lock(state_->mutex);
    if (state_->on_host) {
      if (state_->remote.device != device) state_->remote = device->allocate(state_->size * sizeof(T));
      device->upload(state_->host.get(), {state_->remote.data(), kElementType<T>}, state_->size);
      state_->on_host = false;
    }
    return state_->remote.data();
  }

 private:
  struct State {
    std::mutex mutex;
    size_t size = 0;
    std::unique_ptr<T[]> host;
    Buffer remote;
    bool on_host = true;  // Which side holds the current values.
  };
  std::shared_ptr<State> state_;
};

}  // namespace ortgen
