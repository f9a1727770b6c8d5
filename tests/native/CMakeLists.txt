# The tests that run without Python or ONNX Runtime. `run` builds them for each instruction set.
cmake_minimum_required(VERSION 3.21)
project(ortgen_native_tests LANGUAGES CXX)

option(EMULATE_AVX512 "Run the AVX-512 kernels through SIMDe" OFF)
option(EMULATE_AVX_VNNI "Run the AVX-VNNI kernels on plain AVX2" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-O1 -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror)
include(../../cmake/Kernels.cmake)

add_executable(kernels_test kernels_main.cc attention_test.cc linear_test.cc recurrent_test.cc rows_test.cc)
target_link_libraries(kernels_test PRIVATE ortgen_kernels)

if(EMULATE_AVX512)
  set_source_files_properties(${simd_dir}/avx512_vnni.cc PROPERTIES COMPILE_OPTIONS
                              "-mavx2;-mfma;-mf16c;-Wno-psabi;-include;${CMAKE_CURRENT_LIST_DIR}/emulated_avx512.h")
  set_source_files_properties(${simd_dir}/avx512_vnni.cc kernels_main.cc PROPERTIES COMPILE_DEFINITIONS
                              ORTGEN_EMULATED_INTRINSICS)
endif()
if(EMULATE_AVX_VNNI)
  set_source_files_properties(${simd_dir}/avx_vnni.cc PROPERTIES COMPILE_OPTIONS
                              "-mavx2;-mfma;-mf16c;-include;${CMAKE_CURRENT_LIST_DIR}/emulated_avx_vnni.h")
  target_compile_definitions(kernels_test PRIVATE ORTGEN_EMULATED_AVX_VNNI)
endif()

add_executable(thread_pool_test thread_pool_test.cc ${cpp_dir}/ops/thread_pool.cc ${cpp_dir}/ops/shared_threads.cc)
target_link_libraries(thread_pool_test PRIVATE ortgen_os)
target_compile_options(thread_pool_test PRIVATE -fsanitize=thread)
target_link_options(thread_pool_test PRIVATE -fsanitize=thread)
