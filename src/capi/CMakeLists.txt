file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tilewright_shared SHARED ${sources})
add_library(tilewright::tilewright ALIAS tilewright_shared)
target_include_directories(tilewright_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tilewright_shared PRIVATE tilewright_ops)

# Hidden visibility alone would still export the standard library's templates. With nodelete, a dlclose cannot take
# the code from under the cpu device's threads.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tilewright_shared PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
# See trial_entry.cpp.
target_link_options(tilewright_shared PRIVATE LINKER:--entry=tilewright_trial_entry)
# The API only grows, so the soname doesn't follow the project's version.
set_target_properties(tilewright_shared PROPERTIES
  OUTPUT_NAME tilewright EXPORT_NAME tilewright VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
