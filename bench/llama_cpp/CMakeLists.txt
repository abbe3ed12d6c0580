# llama.cpp itself, and the plugin that calls it, are built only by the script `run`.
add_executable(tilewright_beside_llama_cpp comparison.cpp main.cpp our_side.cpp)
target_link_libraries(tilewright_beside_llama_cpp PRIVATE tilewright_engine tilewright_text tilewright_tuner)
# Its time is spent in the two engines, so optimising its own code would only slow the build.
target_compile_options(tilewright_beside_llama_cpp PRIVATE -O0)
