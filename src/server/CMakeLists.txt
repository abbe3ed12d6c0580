find_package(Boost CONFIG REQUIRED)
# Not its CMake package, which also wants all that its own HTTP server and client need.
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)
tilewright_module(server PUBLIC tilewright_engine tilewright_text
  PRIVATE Boost::headers PkgConfig::PROMETHEUS nlohmann_json::nlohmann_json)
target_compile_definitions(tilewright_server PRIVATE BOOST_ASIO_NO_DEPRECATED)
