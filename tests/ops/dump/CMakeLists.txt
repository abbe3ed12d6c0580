add_executable(dump dump.cpp)
target_compile_options(dump PRIVATE -O0)
target_link_libraries(dump PRIVATE tilewright_ops)
set_target_properties(dump PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
