# The fuzzer is built only on request, by tools/fuzz. The parsers' sources are compiled again for it, with sanitizers,
# and all else that they call comes from the ordinary libraries.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB_RECURSE text CONFIGURE_DEPENDS ${src}/text/*.cpp)
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp mutator.cpp ${text}
  ${src}/support/files.cpp ${src}/support/json/text.cpp ${src}/core/problem.cpp ${src}/support/strings.cpp
  ${src}/engine/weights/checkpoint.cpp ${src}/engine/weights/safetensors.cpp
  ${src}/support/json/value.cpp ${src}/engine/models/config_keys.cpp ${src}/engine/config/precision.cpp)
target_compile_definitions(fuzzer PRIVATE _GLIBCXX_ASSERTIONS)
target_link_libraries(fuzzer PRIVATE tilewright_engine tilewright_test_support nlohmann_json::nlohmann_json
  PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::TILEWRIGHT_XXHASH)
set_target_properties(fuzzer PROPERTIES
  CXX_COMPILER_LAUNCHER ${CMAKE_CURRENT_SOURCE_DIR}/with_sanitizers.sh
  CXX_LINKER_LAUNCHER ${CMAKE_CURRENT_SOURCE_DIR}/with_sanitizers.sh
  EXPORT_COMPILE_COMMANDS OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
