# One model of a driver, under each vendor's file name, so that LD_LIBRARY_PATH can put it before a real one.
add_library(mock_objects OBJECT mock.cpp)
target_link_libraries(mock_objects PRIVATE tilewright_settings)
target_compile_options(mock_objects PRIVATE -O0)
foreach(file libcuda.so.1 libamdhip64.so.6)
  string(REGEX REPLACE "\\..*" "_mock" name ${file})
  add_library(${name} MODULE $<TARGET_OBJECTS:mock_objects>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)
  add_dependencies(backends_test ${name})
endforeach()

add_library(host_decode MODULE host_decode.cpp)
target_link_libraries(host_decode PRIVATE tilewright_core)
set_target_properties(host_decode PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)
