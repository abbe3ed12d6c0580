# One model of the library, under each vendor's file name and over that vendor's mock driver.
function(add_collectives_mock name file driver prefix)
  add_library(${name}_mock MODULE mock.cpp mock_network.cpp)
  target_link_libraries(${name}_mock PRIVATE tilewright_settings)
  target_compile_options(${name}_mock PRIVATE -O1)
  target_compile_definitions(${name}_mock PRIVATE TW_DRIVER_PREFIX=${prefix})
  target_link_options(${name}_mock PRIVATE LINKER:--no-as-needed $<TARGET_FILE:${driver}_mock>)
  set_target_properties(${name}_mock PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)
  add_dependencies(${name}_mock ${driver}_mock)
  add_dependencies(engine_test ${name}_mock)
endfunction()

add_collectives_mock(nccl libnccl.so.2 libcuda cu)
add_collectives_mock(rccl librccl.so.1 libamdhip64 hip)
