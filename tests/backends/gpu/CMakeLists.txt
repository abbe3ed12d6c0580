# One model of a driver, under each vendor's file name, so that LD_LIBRARY_PATH can put it before a real one.
add_library(stand_in_objects OBJECT stand_in.cpp)
target_link_libraries(stand_in_objects PRIVATE tilewright_settings)
target_compile_options(stand_in_objects PRIVATE -O0)
foreach(file libcuda.so.1 libamdhip64.so.6)
  string(REGEX REPLACE "\\..*" "_stand_in" name ${file})
  add_library(${name} MODULE $<TARGET_OBJECTS:stand_in_objects>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-ins)
  add_dependencies(backends_test ${name})
endforeach()
