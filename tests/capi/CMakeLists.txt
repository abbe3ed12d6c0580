tilewright_test(capi tilewright::tilewright)

add_executable(gemm_example ${PROJECT_SOURCE_DIR}/examples/gemm.c)
target_link_libraries(gemm_example PRIVATE tilewright::tilewright)
target_compile_options(gemm_example PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror>)
set_target_properties(gemm_example PROPERTIES
  C_STANDARD 99 C_EXTENSIONS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
