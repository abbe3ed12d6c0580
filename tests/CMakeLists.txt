find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PRIVATE tilewright_test_support)

# The program <name>_test, from every *_test.cpp below the current folder. Further arguments are libraries.
function(tilewright_test name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources} $<TARGET_OBJECTS:test_main>)
  # Tests spend their time in the library, so optimising their own code only slows the build.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE tilewright_test_support ${ARGN})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${name} TIMEOUT 1500)
  # Subfolders may add to the program, or build what it needs.
  file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
  list(TRANSFORM parts REPLACE "/CMakeLists.txt" "")
  foreach(part IN LISTS parts)
    add_subdirectory(${part})
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM suites REPLACE "/CMakeLists.txt" "")
if(NOT TILEWRIGHT_ENGINE)
  list(REMOVE_ITEM suites text engine server fuzz)
endif()
foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
