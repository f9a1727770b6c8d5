# Chooses the compiler on Windows, before project(): Zig's Clang, which pip fetches, unless one is named.
if(NOT CMAKE_HOST_WIN32 AND NOT CMAKE_SYSTEM_NAME STREQUAL Windows)
  return()
elseif((CMAKE_HOST_WIN32 AND DEFINED ENV{CXX}) OR (CMAKE_CXX_COMPILER AND NOT CMAKE_CXX_COMPILER MATCHES ziglang))
  return()
endif()

if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE python)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_platform(), end='')"
                OUTPUT_VARIABLE python_platform)
if(NOT python_platform STREQUAL win-amd64)
  message(FATAL_ERROR "On Windows ortgen needs Python for x86-64, and this one is for ${python_platform}: install that one")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -X utf8 -c "import ziglang; print(ziglang.__path__[0])"
                OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8 ERROR_QUIET)
find_program(zig zig PATHS ${zig_folder} NO_DEFAULT_PATH NO_CACHE)
if(NOT zig)
  message(FATAL_ERROR "On Windows ortgen is built with Zig, which was not found: run `pip install ziglang`")
endif()

# Without a target, Zig would build for this very CPU.
set(CMAKE_CXX_COMPILER ${zig} c++ -target x86_64-windows-gnu)
set(CMAKE_RC_COMPILER ${zig})  # CMake insists on one, though there are no resources.
set(CMAKE_CXX_LINKER_DEPFILE_SUPPORTED OFF)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
