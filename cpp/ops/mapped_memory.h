// Large buffers, straight from the operating system.
#pragma once

#include <cstddef>

namespace ortgen {

// Starts as zeros, takes physical memory only where it is touched, and asks for huge pages: weights are streamed once
// a token, and small pages would cost a TLB miss every 4 KiB.
class MappedMemory {
 public:
  MappedMemory() = default;
  MappedMemory(const MappedMemory&) = delete;
  MappedMemory& operator=(const MappedMemory&) = delete;
  ~MappedMemory() { release(); }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  // Keeps the contents, but may move them. Throws std::bad_alloc, and then changes nothing.
  void grow_to(size_t bytes);
  void release();
  // Gives back the physical memory of this range, whose contents are then unspecified.
  void discard(size_t offset, size_t bytes) noexcept;

  // At least `count` elements, for use as scratch space.
  template <class T>
  T* room_for(size_t count) {
    grow_to(count * sizeof(T));
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ortgen
