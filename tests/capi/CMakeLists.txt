tilewright_test(capi tilewright::tilewright)

function(tilewright_c_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tilewright::tilewright)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror>)
  set_target_properties(${name} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()
tilewright_c_program(gemm_example ${PROJECT_SOURCE_DIR}/examples/gemm.c)
tilewright_c_program(packed_layer packed_layer.c)
target_link_libraries(packed_layer PRIVATE m)

# A program apart, since its tests need the mock drivers in place of real ones, and a process each.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(guest_test guest.cpp $<TARGET_OBJECTS:test_main>)
target_compile_options(guest_test PRIVATE -O0)
target_link_libraries(guest_test PRIVATE tilewright_test_support tilewright::tilewright OpenMP::OpenMP_CXX)
add_dependencies(guest_test libcuda_mock libamdhip64_mock)
set_target_properties(guest_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
gtest_discover_tests(guest_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS capi
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/tests/mocks)
