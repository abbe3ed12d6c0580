find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilewright_cli ${sources})
set_target_properties(tilewright_cli PROPERTIES OUTPUT_NAME tilewright)
target_link_libraries(tilewright_cli PRIVATE tilewright_tuner tilewright_probes tilewright_server
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 is slow to compile, above all with optimisation, so only these files include it.
set_property(SOURCE options/arguments.cpp options/command_flags.cpp options/common_flags.cpp
  PROPERTY COMPILE_OPTIONS -O0)
