# The ortgen_kernels library. Only the files in simd/ get instruction-set flags; isa.cc picks one at run time.
get_filename_component(cpp_dir ${CMAKE_CURRENT_LIST_DIR}/../cpp ABSOLUTE)
set(simd_dir ${cpp_dir}/kernels/simd)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${cpp_dir}/kernels/*.cc)
add_library(ortgen_kernels STATIC ${kernel_sources} ${simd_dir}/portable.cc)
target_include_directories(ortgen_kernels PUBLIC ${cpp_dir})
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

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx_vnni -mavx2 -mfma -mf16c -mavxvnni)
  # GCC 12 takes the deliberately undefined vectors in its own AVX-512 headers for mistakes.
  add_instruction_set(avx512_vnni -mavx512f -mavx512bw -mavx512vnni -mfma -Wno-uninitialized
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_instruction_set(neon_dot -march=armv8.2-a+dotprod)
  add_instruction_set(neon_i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
