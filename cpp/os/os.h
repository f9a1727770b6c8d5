// Every call to the operating system. posix.cc and windows.cc each define all of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

namespace ortgen::os {

// A path is held as os.fsencode gives it: the file system's own bytes, or UTF-8 on Windows.
#ifdef _WIN32
using NativePath = std::wstring;
#else
using NativePath = std::string;
#endif
NativePath native_path(const std::string& path);
// Empty if the path has no folder.
std::string folder_of(const std::string& path);
// Opens a file for writing, and empties it. Null, with errno set, if that fails.
std::FILE* create_file(const std::string& path);

// The library stays loaded. Throws std::runtime_error with the system's reason.
void* open_library(const std::string& path);
// Null if it has none of that name.
void* find_function(void* library, const char* name);

void set_variable(const char* name, const char* value);

uint32_t process_id();
// As pthread_atfork, on a system that can fork.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Mappings are multiples of this.
constexpr size_t kHugePage = size_t{2} << 20;
// Zeros that take physical memory only where they are touched. Throws std::bad_alloc.
std::byte* map_memory(size_t bytes);
void unmap_memory(std::byte* data, size_t bytes) noexcept;
// Moves a whole mapping's contents to the start of a larger one and unmaps it, without ever holding them twice.
void move_memory(std::byte* from, size_t bytes, std::byte* to) noexcept;
// Gives back the physical memory of whole pages, whose contents are then unspecified.
void discard_memory(std::byte* data, size_t bytes) noexcept;
size_t page_size();

// On Arm, only the system may ask the CPU what it has.
struct ArmFeatures {
  bool dot_product = false, i8mm = false;
};
ArmFeatures arm_features();

}  // namespace ortgen::os
