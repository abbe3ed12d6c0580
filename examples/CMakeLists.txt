# A project of its own, which uses an installed Tilewright: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(tilewright_examples LANGUAGES C)

find_package(tilewright 0.1 REQUIRED)

add_executable(gemm gemm.c)
target_link_libraries(gemm PRIVATE tilewright::tilewright)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(graph graph.cu)
  target_compile_features(graph PRIVATE cuda_std_17)
  target_link_libraries(graph PRIVATE tilewright::tilewright)
endif()
