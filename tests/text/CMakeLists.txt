add_executable(text_driver text_driver.cpp)
target_compile_options(text_driver PRIVATE -O0)
target_link_libraries(text_driver PRIVATE tilewright_text nlohmann_json::nlohmann_json)
set_target_properties(text_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
