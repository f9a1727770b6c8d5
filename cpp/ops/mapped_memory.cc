#include "ops/mapped_memory.h"

#include "kernels/matrix.h"
#include "os/os.h"

namespace ortgen {

void MappedMemory::grow_to(size_t bytes) {
  if (bytes <= size_) return;
  bytes = kernels::round_up(bytes, os::kHugePage);
  std::byte* grown = os::map_memory(bytes);
  if (data_) os::move_memory(data_, size_, grown);
  data_ = grown;
  size_ = bytes;
}

void MappedMemory::discard(size_t offset, size_t bytes) noexcept {
  const size_t page = os::page_size();
  const size_t begin = kernels::round_up(offset, page), end = (offset + bytes) / page * page;
  if (begin < end) os::discard_memory(data_ + begin, end - begin);
}

void MappedMemory::release() {
  if (data_) os::unmap_memory(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

}  // namespace ortgen
