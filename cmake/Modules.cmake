add_library(tilewright_settings INTERFACE)
target_include_directories(tilewright_settings INTERFACE
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
# Designated initialisers leave fields at their defaults on purpose.
target_compile_options(tilewright_settings INTERFACE -Wall -Wextra -Wno-missing-field-initializers
  $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror>)

function(tilewright_add_layers)
  foreach(layer IN LISTS ARGN)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${layer}/CMakeLists.txt)
      add_subdirectory(${layer})
    endif()
  endforeach()
endfunction()

# The static library tilewright_<name>, from every source file below the current folder.
function(tilewright_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(tilewright_${name} STATIC ${sources})
  target_link_libraries(tilewright_${name} PUBLIC tilewright_settings ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
