add_library(tilewright_test_support STATIC environment.cpp)
target_link_libraries(tilewright_test_support PUBLIC tilewright_core GTest::gmock GTest::gtest)
target_compile_options(tilewright_test_support PRIVATE -O0)
set_property(SOURCE environment.cpp PROPERTY COMPILE_DEFINITIONS
  TILEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TILEWRIGHT_BUILD_DIR="${PROJECT_BINARY_DIR}")

tilewright_test(support)
