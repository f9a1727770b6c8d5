# Finds the two header-only dependencies: ORTGEN_ORT_INCLUDE_DIR and ORTGEN_JSON_INCLUDE_DIR.
# ONNX Runtime's library is never linked: it is loaded at run time.

find_package(onnxruntime 1.24 CONFIG QUIET)
if(TARGET onnxruntime::onnxruntime)
  get_target_property(ort_package_includes onnxruntime::onnxruntime INTERFACE_INCLUDE_DIRECTORIES)
endif()
find_path(ORTGEN_ORT_INCLUDE_DIR onnxruntime_cxx_api.h
          HINTS ${ONNXRUNTIME_ROOT} $ENV{ONNXRUNTIME_ROOT} ${ort_package_includes}
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
          NO_DEFAULT_PATH NO_CACHE)

if(NOT ORTGEN_ORT_INCLUDE_DIR)
  if(ONNXRUNTIME_ROOT OR DEFINED ENV{ONNXRUNTIME_ROOT})
    message(FATAL_ERROR "ONNXRUNTIME_ROOT is set, but include/onnxruntime_cxx_api.h is not under it")
  endif()
  set(ORTGEN_ORT_INCLUDE_DIR ${CMAKE_BINARY_DIR}/onnxruntime-headers)
  if(NOT EXISTS ${ORTGEN_ORT_INCLUDE_DIR})
    execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_ort_headers.py
                            ${ORTGEN_ORT_INCLUDE_DIR}
                    RESULT_VARIABLE fetch_status)
    if(NOT fetch_status EQUAL 0)
      message(FATAL_ERROR "Could not fetch ONNX Runtime's headers from conda-forge. To build offline, "
                          "set ONNXRUNTIME_ROOT to an unpacked ONNX Runtime release, 1.24 or later.")
    endif()
  endif()
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -X utf8 -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
                OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8 COMMAND_ERROR_IS_FATAL ANY)
set(ORTGEN_JSON_INCLUDE_DIR ${json_package}/include)
