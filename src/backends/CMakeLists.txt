find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET GLOBAL libhwy)
tilewright_module(backends PUBLIC tilewright_core OpenMP::OpenMP_CXX PkgConfig::HIGHWAY PRIVATE Boost::context)
