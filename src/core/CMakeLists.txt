pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
tilewright_module(core PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} PRIVATE PkgConfig::XXHASH)
set_property(SOURCE environment.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_VERSION="${PROJECT_VERSION}")
