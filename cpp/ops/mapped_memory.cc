#include "ops/mapped_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "kernels/matrix.h"

namespace ortgen {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::byte* map_aligned(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  std::byte* aligned = static_cast<std::byte*>(mapped) + lead;
  if (lead) munmap(mapped, lead);
  munmap(aligned + bytes, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return aligned;
}

// Where it can, hands over the pages themselves, so that the contents are never held twice.
void move_contents(std::byte* from, size_t bytes, std::byte* to) {
#ifdef MREMAP_FIXED
  if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED) return;
#endif
  std::memcpy(to, from, bytes);
  munmap(from, bytes);
}

}  // namespace

void MappedMemory::grow_to(size_t bytes) {
  if (bytes <= size_) return;
  bytes = kernels::round_up(bytes, kHugePage);
  std::byte* grown = map_aligned(bytes);
  if (data_) move_contents(data_, size_, grown);
  data_ = grown;
  size_ = bytes;
}

void MappedMemory::discard(size_t offset, size_t bytes) noexcept {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t begin = kernels::round_up(offset, page), end = (offset + bytes) / page * page;
  if (begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

void MappedMemory::release() {
  if (data_) munmap(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

}  // namespace ortgen
