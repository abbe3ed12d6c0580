find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilewright_peers ${sources})
target_link_libraries(tilewright_peers PRIVATE tilewright_tuner benchmark::benchmark
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# Its time is spent in the library and on the device, so optimising its own code would only slow the build.
target_compile_options(tilewright_peers PRIVATE -O0)
# One file then travels to a GPU machine.
tilewright_embed(tilewright_peers embedded_scripts bench/peers *.py)
tilewright_embed(tilewright_peers embedded_problem_lists bench/peers/problems *.txt)
