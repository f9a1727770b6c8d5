cmake_minimum_required(VERSION 3.21)
include(cmake/Compiler.cmake)
project(ortgen LANGUAGES CXX)
if(zig)
  set(CMAKE_CXX_ARCHIVE_CREATE "\"${zig}\" ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_CXX_ARCHIVE_APPEND "\"${zig}\" ar qs <TARGET> <OBJECTS>")
  set(CMAKE_CXX_ARCHIVE_FINISH "")
endif()

option(ORTGEN_WERROR "Treat compiler warnings as errors" OFF)
string(COMPARE EQUAL "${SKBUILD_STATE}" wheel building_wheel)
option(ORTGEN_UNITY "Compile many files as one: quicker from scratch, slower after an edit" ${building_wheel})
set(ORTGEN_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Headers.cmake)

# -O2 builds faster and is as quick outside the kernels, which set their own level.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<CONFIG:Release>:-O2>
                    $<$<BOOL:${ORTGEN_WERROR}>:-Werror>)
include(cmake/Sanitize.cmake)

# First, so that the longest compile does not run last and alone.
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cc)
pybind11_add_module(_core NO_EXTRAS ${binding_sources})
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(_core PRIVATE ortgen_core)

include(cmake/Kernels.cmake)

file(GLOB graph_sources CONFIGURE_DEPENDS cpp/runtime/*.cc cpp/ops/*.cc cpp/model/*.cc)
file(GLOB_RECURSE generation_sources CONFIGURE_DEPENDS cpp/decoders/*.cc cpp/text/*.cc cpp/search/*.cc
     cpp/generation/*.cc)
add_library(ortgen_core STATIC ${graph_sources} ${generation_sources})
target_include_directories(ortgen_core PUBLIC cpp)
target_include_directories(ortgen_core SYSTEM PUBLIC ${ORTGEN_ORT_INCLUDE_DIR} ${ORTGEN_JSON_INCLUDE_DIR})
target_compile_definitions(ortgen_core PUBLIC ORT_API_MANUAL_INIT)
target_link_libraries(ortgen_core PUBLIC ortgen_kernels Threads::Threads)

if(ORTGEN_UNITY)
  # Few groups, since each parses the same headers and instantiates the same templates.
  set_source_files_properties(${binding_sources} PROPERTIES UNITY_GROUP bindings)
  set_source_files_properties(${graph_sources} PROPERTIES UNITY_GROUP graphs)
  set_source_files_properties(${generation_sources} PROPERTIES UNITY_GROUP generation)
  set_target_properties(ortgen_core _core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endif()

install(TARGETS _core DESTINATION ortgen)

if(ORTGEN_SANITIZE)
  add_executable(kernels_test EXCLUDE_FROM_ALL tests/native/kernels_main.cc tests/native/attention_test.cc
                 tests/native/linear_test.cc tests/native/recurrent_test.cc tests/native/rows_test.cc)
  target_link_libraries(kernels_test PRIVATE ortgen_kernels)
endif()
