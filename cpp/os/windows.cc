#include <windows.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>
#include <stdexcept>

#include "os/os.h"

namespace ortgen::os {
namespace {

// In UTF-8, and in the user's language.
std::string describe_error(DWORD code) {
  wchar_t wide[512];
  const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  const DWORD length = FormatMessageW(flags, nullptr, code, 0, wide, ARRAYSIZE(wide), nullptr);
  char text[3 * ARRAYSIZE(wide)];
  const int size = WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text, nullptr, nullptr);
  return std::string(text, size) + "(error " + std::to_string(code) + ")";
}

}  // namespace

NativePath native_path(const std::string& path) {
  NativePath wide(path.size(), 0);
  const int size = static_cast<int>(path.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, path.data(), size, wide.data(), size));
  return wide;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.find_last_of("/\\:") + 1); }

std::FILE* create_file(const std::string& path) { return _wfopen(native_path(path).c_str(), L"wb"); }

void* open_library(const std::string& path) {
  const std::filesystem::path file = std::filesystem::absolute(native_path(path));
  // The libraries that it needs are looked for beside it, and where Python looks: never in the working directory.
  const DWORD search = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  if (HMODULE library = LoadLibraryExW(file.c_str(), nullptr, search)) return library;
  const DWORD code = GetLastError();
  const bool lacks_another = code == ERROR_MOD_NOT_FOUND && std::filesystem::exists(file);
  if (!lacks_another) throw std::runtime_error(path + ": " + describe_error(code));
  throw std::runtime_error(path + " needs a library that is missing: install Microsoft's Visual C++ Redistributable");
}

void* find_function(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void set_variable(const char* name, const char* value) { _putenv_s(name, value); }

uint32_t process_id() { return GetCurrentProcessId(); }

void on_fork(void (*)(), void (*)(), void (*)()) {}

// Large pages need a privilege that users do not have.
std::byte* map_memory(size_t bytes) {
  void* mapped = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!mapped) throw std::bad_alloc();
  return static_cast<std::byte*>(mapped);
}

void unmap_memory(std::byte* data, size_t) noexcept { VirtualFree(data, 0, MEM_RELEASE); }

void move_memory(std::byte* from, size_t bytes, std::byte* to) noexcept {
  for (size_t offset = 0; offset < bytes; offset += kHugePage) {
    std::memcpy(to + offset, from + offset, kHugePage);
    VirtualFree(from + offset, kHugePage, MEM_DECOMMIT);
  }
  unmap_memory(from, bytes);
}

void discard_memory(std::byte* data, size_t bytes) noexcept {
  VirtualAlloc(data, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(data, bytes);  // Pages that are not locked leave the working set.
}

size_t page_size() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

ArmFeatures arm_features() { return {}; }

}  // namespace ortgen::os
