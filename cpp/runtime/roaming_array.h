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

  // The first `size` values in a device's buffer, which it shares.
  RoamingArray(size_t size, Buffer buffer) : state_(std::make_shared<State>()) {
    state_->size = size;
    state_->remote = std::move(buffer);
    state_->on_host = false;
  }

  size_t size() const { return state_ ? state_->size : 0; }
  bool empty() const { return size() == 0; }

  // The values, to read or write on the host. Valid while any copy of this array lives.
  std::span<T> host() const {
    if (!state_) return {};
    std::scoped_lock lock(state_->mutex);
    download();
    return {state_->host.get(), state_->size};
  }

  // A copy of one row of a [size() / width, width] matrix, on the host. A row that comes alone costs more, so once an
  // eighth of them have been asked for, all the rest come together. An only row comes straight into its first copy.
  RoamingArray fetch_row(size_t row, size_t width) const {
    std::scoped_lock lock(state_->mutex);
    const size_t rows = size() / width;
    if (state_->rows_fetched++ >= (rows == 1 ? 1 : rows / 8)) download();
    if (state_->on_host) return RoamingArray(std::span<const T>(state_->host.get() + row * width, width));
    // Only the start of a buffer can be downloaded.
    const Buffer alone = row == 0 ? state_->remote : copy_of_rows({row, 0, 1}, width);
    RoamingArray copy(width);
    alone.device->download({alone.data(), kElementType<T>}, copy.host().data(), width);
    return copy;
  }

  // Where the values are now. It must not be empty.
  std::shared_ptr<Device> device() const {
    std::scoped_lock lock(state_->mutex);
    return state_->on_host ? host_device() : state_->remote.device;
  }

  // Overwrites some rows with another array's, wherever this one is. Both are matrices of that width.
  void copy_rows_from(const RoamingArray& other, size_t width, std::span<const RowRange> ranges) {
    const std::shared_ptr<Device> here = device();
    const DevicePointer to = {on(here), kElementType<T>};
    std::scoped_lock lock(other.state_->mutex);  // Else it could leave its buffer, which a step would then overwrite.
    here->copy_rows({{other.move_to(here), kElementType<T>}, other.size() / width, to, size() / width, width}, ranges);
  }

  // Lets go of the device buffer that it was made with, so that it may be overwritten. The other copies of this array
  // keep their values.
  void leave_buffer(size_t width) {
    if (state_.use_count() > 1) {
      std::scoped_lock lock(state_->mutex);
      state_->remote = state_->on_host ? Buffer() : copy_of_rows({0, 0, size() / width}, width);
    }
    state_.reset();
  }

  // The values, to read or write on `device`: an address there, which may be an opaque handle.
  void* on(const std::shared_ptr<Device>& device) const {
    if (empty()) return host().data();
    std::scoped_lock lock(state_->mutex);
    return move_to(device);
  }

 private:
  struct State {
    std::mutex mutex;
    size_t size = 0;
    std::unique_ptr<T[]> host;
    Buffer remote;
    bool on_host = true;  // Which side holds the current values.
    size_t rows_fetched = 0;
  };

  // These three need the lock.
  void* move_to(const std::shared_ptr<Device>& device) const {
    if (state_->remote.device != device) download();
    if (device->is_host()) return state_->host.get();
    if (state_->on_host) {
      if (state_->remote.device != device) state_->remote = device->allocate(state_->size * sizeof(T));
      device->upload(state_->host.get(), {state_->remote.data(), kElementType<T>}, state_->size);
      state_->on_host = false;
    }
    return state_->remote.data();
  }

  void download() const {
    if (state_->on_host) return;
    if (!state_->host) state_->host = std::make_unique_for_overwrite<T[]>(state_->size);
    state_->remote.device->download({state_->remote.data(), kElementType<T>}, state_->host.get(), state_->size);
    state_->on_host = true;
  }

  Buffer copy_of_rows(RowRange range, size_t width) const {
    const Buffer& from = state_->remote;
    Buffer to = from.device->allocate(range.count * width * sizeof(T));
    from.device->copy_rows(
        {{from.data(), kElementType<T>}, size() / width, {to.data(), kElementType<T>}, range.count, width},
        {&range, 1});
    return to;
  }

  std::shared_ptr<State> state_;
};

}  // namespace ortgen
