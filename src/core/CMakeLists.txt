pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
tilewright_module(core PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} PRIVATE PkgConfig::XXHASH)
set_property(SOURCE environment.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_VERSION="${PROJECT_VERSION}")
# From fmt 12, fmt/core.h declares fmt::format only on request.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(tilewright_core PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
