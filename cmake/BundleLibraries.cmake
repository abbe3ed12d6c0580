# Run by the install step of Wheel.cmake, with PROGRAMS, LIBRARIES, MANYLINUX and PATCHELF.
#
# Copies the libraries that machines seldom have, or have under another soname. Debian ships no archives of half of
# them, so they can't be linked statically. The C, C++ and OpenMP runtimes must be the ones that the rest of the process
# uses, and MPI the launcher's.
set(names "fmt|hwy|xxhash|boost_context|pcre2-8|utf8proc|prometheus-cpp-core")
# manylinux promises no OpenMP. This copy keeps its soname, which auditwheel would change, so that the loader gives us
# and PyTorch the same one, whichever comes first. Two would have two pools of threads that spin against each other.
if(MANYLINUX)
  string(APPEND names "|gomp")
endif()
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAMS} LIBRARIES ${LIBRARIES}
  PRE_INCLUDE_REGEXES "^lib(${names})\\.so"
  PRE_EXCLUDE_REGEXES "."
  RESOLVED_DEPENDENCIES_VAR found
  CONFLICTING_DEPENDENCIES_PREFIX twice)
foreach(soname IN LISTS twice_FILENAMES)
  list(GET twice_${soname} 0 first)
  list(APPEND found ${first})
endforeach()

foreach(path IN LISTS found)
  # A wheel holds no links.
  get_filename_component(soname ${path} NAME)
  get_filename_component(file ${path} REALPATH)
  file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/tilewright TYPE FILE RENAME ${soname} FILES ${file})
endforeach()

# No folder of the build machine may stay in the search path.
if(MANYLINUX)
  set(package ${CMAKE_INSTALL_PREFIX}/tilewright)
  file(GLOB ours ${package}/tilewright ${package}/libtilewright.so.* ${package}/_core.*so)
  execute_process(COMMAND ${PATCHELF} --force-rpath --set-rpath $ORIGIN ${ours} COMMAND_ERROR_IS_FATAL ANY)
endif()
