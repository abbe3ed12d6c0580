if(NOT TILEWRIGHT_BENCHMARKS)
  return()
endif()

tilewright_test(bench tilewright_core)
target_sources(bench_test PRIVATE ${PROJECT_SOURCE_DIR}/bench/peers/pacer.cpp)

function(add_mock name file)
  add_library(${name}_mock MODULE mocks/${name}.cpp)
  set_target_properties(${name}_mock PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks/${name})
  add_dependencies(bench_test ${name}_mock)
endfunction()

# What it doesn't define is found in the library that it depends on, which has both vendors' names.
add_mock(clocked_driver libcuda.so.1)
add_dependencies(clocked_driver_mock libamdhip64_mock)
target_link_options(clocked_driver_mock PRIVATE LINKER:--no-as-needed $<TARGET_FILE:libamdhip64_mock>)

find_path(CUBLASLT_HEADERS cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUBLASLT_HEADERS)
  add_mock(cublaslt libcublasLt.so.13)
  target_include_directories(cublaslt_mock SYSTEM PRIVATE ${CUBLASLT_HEADERS})
  target_link_libraries(cublaslt_mock PRIVATE ${CMAKE_DL_LIBS})
endif()
