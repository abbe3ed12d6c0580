# Completes the install component `python`, which is what a wheel holds, with the program and its small libraries.
set(component COMPONENT python EXCLUDE_FROM_ALL)
set_property(TARGET tilewright_shared APPEND PROPERTY INSTALL_RPATH $ORIGIN)
set(programs "")
if(TILEWRIGHT_ENGINE)
  set_property(TARGET tilewright_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS tilewright_cli RUNTIME DESTINATION tilewright ${component})
  set(programs $<TARGET_FILE:tilewright_cli>)
  # For `python -m tilewright` in the build folder.
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/tilewright ${PROJECT_BINARY_DIR}/python/tilewright/tilewright SYMBOLIC)
endif()

if(TILEWRIGHT_MANYLINUX)
  find_program(TILEWRIGHT_PATCHELF patchelf REQUIRED)
  # C++20 needs a newer libstdc++ and libgcc than manylinux promises, so each binary has a hidden copy of what it uses.
  # The unwinder stays the system's, since a process must have only one.
  foreach(target IN ITEMS tilewright_shared tilewright_python tilewright_cli)
    if(TARGET ${target})
      target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
      set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES gcc)
    endif()
  endforeach()
endif()

install(CODE "
  set(MANYLINUX ${TILEWRIGHT_MANYLINUX})
  set(PATCHELF \"${TILEWRIGHT_PATCHELF}\")
  set(PROGRAMS \"${programs}\")
  set(LIBRARIES \"$<TARGET_FILE:tilewright_shared>\")
  include(\"${CMAKE_CURRENT_LIST_DIR}/BundleLibraries.cmake\")" ${component})
