// Linux and macOS.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

#include "os/os.h"

namespace ortgen::os {

NativePath native_path(const std::string& path) { return path; }

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::FILE* create_file(const std::string& path) { return std::fopen(path.c_str(), "w"); }

void* open_library(const std::string& path) {
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  throw std::runtime_error(dlerror());
}

void* find_function(void* library, const char* name) { return dlsym(library, name); }

void set_variable(const char* name, const char* value) { setenv(name, value, 1); }

uint32_t process_id() { return static_cast<uint32_t>(getpid()); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

std::byte* map_memory(size_t bytes) {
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

void unmap_memory(std::byte* data, size_t bytes) noexcept { munmap(data, bytes); }

void move_memory(std::byte* from, size_t bytes, std::byte* to) noexcept {
#ifdef MREMAP_FIXED
  if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED) return;
#endif
  for (size_t offset = 0; offset < bytes; offset += kHugePage) {
    std::memcpy(to + offset, from + offset, kHugePage);
    munmap(from + offset, kHugePage);
  }
}

void discard_memory(std::byte* data, size_t bytes) noexcept {
#ifdef __APPLE__
  madvise(data, bytes, MADV_FREE);  // There MADV_DONTNEED frees nothing.
#else
  madvise(data, bytes, MADV_DONTNEED);
#endif
}

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

ArmFeatures arm_features() {
#if !defined(__aarch64__)
  return {};
#elif defined(__APPLE__)
  int i8mm = 0;
  size_t size = sizeof i8mm;
  sysctlbyname("hw.optional.arm.FEAT_I8MM", &i8mm, &size, nullptr, 0);
  return {.dot_product = true, .i8mm = i8mm != 0};
#else
  constexpr unsigned long kI8mm = 1 << 13;  // HWCAP2_I8MM, which the C library has only from 2.32.
  return {.dot_product = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, .i8mm = (getauxval(AT_HWCAP2) & kI8mm) != 0};
#endif
}

}  // namespace ortgen::os
