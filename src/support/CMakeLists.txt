# The prefix names cache variables and a global target, which a parent project shares.
pkg_check_modules(TILEWRIGHT_XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
tilewright_module(support PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE PkgConfig::TILEWRIGHT_XXHASH nlohmann_json::nlohmann_json)
set_property(SOURCE environment.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_VERSION="${PROJECT_VERSION}")
# From fmt 12, fmt/core.h declares fmt::format only on request.
if(NOT fmt_VERSION OR fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(tilewright_support PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
