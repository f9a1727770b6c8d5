#include "runtime/device.h"

#include <atomic>
#include <cstring>
#include <new>

#include "runtime/ort.h"

namespace ortgen {
namespace {

constexpr std::align_val_t kAlignment{64};

std::atomic<uint64_t> bytes_to_device, bytes_to_host, bytes_within, device_runs;

class HostDevice final : public Device {
 public:
  bool is_host() const override { return true; }

  const OrtMemoryInfo* memory_info() const override {
    // Never released: ONNX Runtime may be gone before static destructors run.
    static const OrtMemoryInfo* info = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault).release();
    return info;
  }

  Buffer allocate(size_t bytes) override {
    std::shared_ptr<void> memory(::operator new(bytes, kAlignment), [](void* p) { ::operator delete(p, kAlignment); });
    return {shared_from_this(), std::move(memory), bytes};
  }

  void zero(DevicePointer to, size_t count) override { std::memset(to.data, 0, count * element_size(to.type)); }

  void upload(const void* from, DevicePointer to, size_t count) override {
    if (count > 0) std::memcpy(to.data, from, count * element_size(to.type));
  }

  void download(DevicePointer from, void* to, size_t count) override {
    if (count > 0) std::memcpy(to, from.data, count * element_size(from.type));
  }

  void copy_rows(const RowTransfer& transfer, std::span<const RowRange> ranges) override {
    for (const RowRange& range : ranges) copy_range(transfer, range);
  }

 private:
  static void copy_range(const RowTransfer& transfer, const RowRange& range) {
    const size_t from_stride = transfer.width * element_size(transfer.from.type);
    const size_t to_stride = transfer.width * element_size(transfer.to.type);
    const std::byte* from = static_cast<const std::byte*>(transfer.from.data) + range.from * from_stride;
    void* to = static_cast<std::byte*>(transfer.to.data) + range.to * to_stride;
    if (transfer.from.type == transfer.to.type) {
      std::memcpy(to, from, range.count * to_stride);
    } else {
      convert_to_float(from, transfer.from.type, range.count * transfer.width, static_cast<float*>(to));
    }
    count_copies({.within = range.count * to_stride});
  }
};

}  // namespace

CopyCounts copy_counts() { return {bytes_to_device, bytes_to_host, bytes_within, device_runs}; }

void count_copies(const CopyCounts& counts) {
  if (counts.to_device) bytes_to_device += counts.to_device;
  if (counts.to_host) bytes_to_host += counts.to_host;
  if (counts.within) bytes_within += counts.within;
  if (counts.runs) device_runs += counts.runs;
}

std::shared_ptr<Device> host_device() {
  // Never destroyed: other threads may still be generating while the process exits.
  static const auto& device = *new std::shared_ptr<Device>(std::make_shared<HostDevice>());
  return device;
}

}  // namespace ortgen
