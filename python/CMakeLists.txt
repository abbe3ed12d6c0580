# Builds the package `tilewright` in python/ of the build folder, and installs it as the component `python`.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilewright)
file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
# nanobind uses the stable ABI from Python 3.12, if the build asks for it.
nanobind_add_module(tilewright_python STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(tilewright_python PRIVATE tilewright_shared tilewright_settings fmt::fmt OpenMP::OpenMP_CXX)
# Otherwise nanobind asks whether the GIL is held at each change of a reference count.
target_compile_definitions(tilewright_python PRIVATE NDEBUG)
set_target_properties(tilewright_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
# A RUNPATH would hide the interpreter's own RPATH. Under conda we would then load the system's older libstdc++, and a
# later `import torch` would fail.
target_link_options(tilewright_python PRIVATE LINKER:--disable-new-dtags)

# Links, so that an edit needs no build.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilewright tilewright/*)
list(REMOVE_ITEM modules __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilewright/${module} ${package}/${module} SYMBOLIC)
endforeach()

set(component COMPONENT python EXCLUDE_FROM_ALL)
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY tilewright DESTINATION . ${component} PATTERN __pycache__ EXCLUDE)
endif()
install(TARGETS tilewright_python LIBRARY DESTINATION tilewright ${component})
# A wheel holds no links, so there the library is one file, under its soname.
if(SKBUILD)
  set_target_properties(tilewright_shared PROPERTIES VERSION 0)
endif()
install(TARGETS tilewright_shared LIBRARY DESTINATION tilewright ${component} NAMELINK_SKIP)
