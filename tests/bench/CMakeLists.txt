if(NOT TILEWRIGHT_BENCHMARKS)
  return()
endif()

tilewright_test(bench tilewright_core)
target_sources(bench_test PRIVATE ${PROJECT_SOURCE_DIR}/bench/peers/pacer.cpp)

function(add_stand_in name file)
  add_library(${name}_stand_in MODULE stand_ins/${name}.cpp)
  set_target_properties(${name}_stand_in PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-ins/${name})
  add_dependencies(bench_test ${name}_stand_in)
endfunction()

# What it doesn't define is found in the library that it depends on, which has both vendors' names.
add_stand_in(clocked_driver libcuda.so.1)
add_dependencies(clocked_driver_stand_in libamdhip64_stand_in)
target_link_options(clocked_driver_stand_in PRIVATE LINKER:--no-as-needed $<TARGET_FILE:libamdhip64_stand_in>)

find_path(CUBLASLT_HEADERS cublasLt.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUBLASLT_HEADERS)
  add_stand_in(cublaslt libcublasLt.so.13)
  target_include_directories(cublaslt_stand_in SYSTEM PRIVATE ${CUBLASLT_HEADERS})
  target_link_libraries(cublaslt_stand_in PRIVATE ${CMAKE_DL_LIBS})
endif()
