find_package(Boost CONFIG REQUIRED)
find_package(CURL REQUIRED)
tilewright_test(server tilewright_server CURL::libcurl)
add_dependencies(server_test libcuda_mock)

# The program again under each sanitizer, built only when stress_test.py asks. What requests pass through is compiled
# again, and the kernels and all else come from the ordinary build. ThreadSanitizer would report a false race on
# any static variable in a file that workers call and this leaves out, since it would not see the guard.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB_RECURSE sanitized CONFIGURE_DEPENDS ${src}/*.cpp)
set(of_engine "engine|replica|schedule/.*")
set(of_support "json.*|strings")
list(FILTER sanitized INCLUDE REGEX "/src/(server/.*|text/[^/]*|engine/(${of_engine})|support/(${of_support}))[.]cpp$")

foreach(sanitizer thread address)
  set(program tilewright_${sanitizer}_sanitizer)
  set(launcher ${CMAKE_CURRENT_SOURCE_DIR}/with_sanitizer.sh ${sanitizer})
  add_executable(${program} EXCLUDE_FROM_ALL ${sanitized})
  # After its own objects, whose copies of inline functions are then the ones that the linker keeps.
  target_link_libraries(${program} PRIVATE $<TARGET_OBJECTS:tilewright_cli> tilewright_server tilewright_tuner
    tilewright_probes Boost::headers nlohmann_json::nlohmann_json PkgConfig::PCRE2 PkgConfig::PROMETHEUS
    PkgConfig::UTF8PROC PkgConfig::TILEWRIGHT_XXHASH)
  set_target_properties(${program} PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}" CXX_LINKER_LAUNCHER "${launcher}"
    EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()
