file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/../cpp/kernels/*.cc)
add_library(ortgen_kernels STATIC ${kernel_sources})
target_include_directories(ortgen_kernels PUBLIC ${CMAKE_CURRENT_LIST_DIR}/../cpp)
