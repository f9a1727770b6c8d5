# The ortgen_os and ortgen_kernels libraries. Only the files in simd/ get instruction-set flags;
# isa.cc picks one at run time.
get_filename_component(cpp_dir ${CMAKE_CURRENT_LIST_DIR}/../cpp ABSOLUTE)
set(simd_dir ${cpp_dir}/kernels/simd)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "^(GNU|Clang|AppleClang)$" OR MSVC)
  message(FATAL_ERROR "ortgen's kernels need GCC or Clang with GCC's options, and ${CMAKE_CXX_COMPILER} is neither. "
                      "On Windows, unset CXX and CMAKE_GENERATOR: the build then uses Zig, which pip fetches.")
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "GCC misaligns AVX registers on Windows's stack, so the kernels would crash. "
                      "Unset CXX: the build then uses Zig, which pip fetches.")
endif()

add_library(ortgen_os STATIC ${cpp_dir}/os/$<IF:$<BOOL:${WIN32}>,windows,posix>.cc)
target_include_directories(ortgen_os PUBLIC ${cpp_dir})
target_link_libraries(ortgen_os PRIVATE ${CMAKE_DL_LIBS})

file(GLOB kernel_sources CONFIGURE_DEPENDS ${cpp_dir}/kernels/*.cc)
add_library(ortgen_kernels STATIC ${kernel_sources} ${simd_dir}/portable.cc)
target_link_libraries(ortgen_kernels PUBLIC ortgen_os)
# No contraction: a multiply and an add must round the same way in every tile shape.
target_compile_options(ortgen_kernels PRIVATE -ffp-contract=off -fno-math-errno)

# Instrumented code takes minutes to compile at -O3.
if(ORTGEN_SANITIZE)
  set(simd_level -O1)
else()
  set(simd_level -O3)
endif()

function(add_instruction_set name)
  target_sources(ortgen_kernels PRIVATE ${simd_dir}/${name}.cc)
  set_source_files_properties(${simd_dir}/${name}.cc PROPERTIES COMPILE_OPTIONS "${simd_level};${ARGN}")
endfunction()

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR names this machine's, which on macOS need not be the target.
include(CheckCXXSymbolExists)
if(CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "Each architecture has its own kernels, so build one at a time: set ARCHFLAGS=\"-arch arm64\"")
endif()
check_cxx_symbol_exists(__x86_64__ "" ORTGEN_X86_64)
check_cxx_symbol_exists(__aarch64__ "" ORTGEN_AARCH64)

if(ORTGEN_X86_64)
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx_vnni -mavx2 -mfma -mf16c -mavxvnni)
  # GCC 12 takes the deliberately undefined vectors in its own AVX-512 headers for mistakes.
  add_instruction_set(avx512_vnni -mavx512f -mavx512bw -mavx512vnni -mfma -Wno-uninitialized
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(ORTGEN_AARCH64)
  add_instruction_set(neon_dot -march=armv8.2-a+dotprod)
  add_instruction_set(neon_i8mm -march=armv8.2-a+dotprod+i8mm)
elseif(NOT ORTGEN_PORTABLE)
  message(FATAL_ERROR "ortgen has kernels for x86-64 and 64-bit Arm, and this compiler targets neither. To build "
                      "without them, and run at ONNX Runtime's own speed, set SKBUILD_CMAKE_DEFINE=ORTGEN_PORTABLE=ON")
endif()
