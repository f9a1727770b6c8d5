// The memory that a session computes in, and the few operations that caches and logits need there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/tensor.h"

struct OrtMemoryInfo;

namespace ortgen {

class Device;

// Owned memory on a device.
struct Buffer {
  std::shared_ptr<Device> device;  // First, so that it outlives the memory.
  std::shared_ptr<void> memory;
  size_t bytes = 0;

  void* data() const { return memory.get(); }
};

// The start of a buffer. Some providers hand out opaque handles, so no offset may be added to `data`.
struct DevicePointer {
  void* data;
  ElementType type;
};

// Two buffers to copy between, each seen as [rows, width].
struct RowTransfer {
  DevicePointer from;
  size_t from_rows;
  DevicePointer to;  // Of the same type, or float32.
  size_t to_rows;
  size_t width;
};

// `count` consecutive rows.
struct RowRange {
  size_t from;
  size_t to;
  size_t count;
};

// Totals for the process, in bytes.
struct CopyCounts {
  uint64_t to_device;
  uint64_t to_host;
  uint64_t within;  // Rows moved inside one memory, the host's included.
  uint64_t runs;    // Not bytes: the runs of sessions on a device.
};
CopyCounts copy_counts();
void count_copies(const CopyCounts& counts);

// Safe to use from several threads.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;
  virtual bool is_host() const = 0;
  virtual const OrtMemoryInfo* memory_info() const = 0;
  // Runs `work` on the device's own thread, if it has one: see DeviceThread::run. The other members do so themselves.
  virtual void execute(const std::function<void()>& work) { work(); }
  // The same, for work that records a graph: CUDA then refuses some calls from every other thread, on any card.
  virtual void execute_alone(const std::function<void()>& work) { work(); }
  // Uninitialised.
  virtual Buffer allocate(size_t bytes) = 0;
  // The same, but slower and outside any arena, which would round a large buffer up and never give it back.
  virtual Buffer allocate_lasting(size_t bytes) { return allocate(bytes); }
  // The counts are in elements.
  virtual void zero(DevicePointer to, size_t count) = 0;
  virtual void upload(const void* from, DevicePointer to, size_t count) = 0;
  virtual void download(DevicePointer from, void* to, size_t count) = 0;
  // The two buffers may be one, if no row is both read and written.
  virtual void copy_rows(const RowTransfer& transfer, std::span<const RowRange> ranges) = 0;
};

std::shared_ptr<Device> host_device();

}  // namespace ortgen
