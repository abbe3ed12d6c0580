find_package(CLI11 REQUIRED)

# Every commands/NAME.cpp is a command: it defines `std::unique_ptr<Command> NAME_command()`, and this lists it.
file(GLOB command_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} commands/*.cpp)
list(TRANSFORM command_files REPLACE "commands/(.*).cpp" "TW_COMMAND(\\1)\n" OUTPUT_VARIABLE command_rows)
string(JOIN "" command_rows ${command_rows})
file(CONFIGURE OUTPUT generated/command_list.inc CONTENT "${command_rows}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilewright_cli ${sources})
set_target_properties(tilewright_cli PROPERTIES OUTPUT_NAME tilewright)
target_include_directories(tilewright_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(tilewright_cli PRIVATE tilewright_tuner tilewright_probes tilewright_server
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 is slow to compile with optimisation, and runs once.
set_property(SOURCE options/parser.cpp PROPERTY COMPILE_OPTIONS -O0)
