tilewright_module(engine PUBLIC tilewright_ops tilewright_text PRIVATE nlohmann_json::nlohmann_json)

# Only their headers: hub/libcurl.cpp and hub/libcrypto.cpp load the libraries.
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
target_include_directories(tilewright_engine SYSTEM PRIVATE
  $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES> ${OPENSSL_INCLUDE_DIR})
set_property(SOURCE hub/libcurl.cpp PROPERTY
  COMPILE_DEFINITIONS "TILEWRIGHT_BUILT_WITH_LIBCURL=\"$<TARGET_FILE:CURL::libcurl>\"")
set_property(SOURCE hub/libcrypto.cpp PROPERTY
  COMPILE_DEFINITIONS "TILEWRIGHT_BUILT_WITH_LIBCRYPTO=\"$<TARGET_FILE:OpenSSL::Crypto>\"")

# MPI is optional, since only a model on several ranks needs it.
option(TILEWRIGHT_MPI "Use MPI if it is found, so that a model can run on several ranks" ON)
if(TILEWRIGHT_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(TILEWRIGHT_MPI AND MPI_C_FOUND)
  target_link_libraries(tilewright_engine PRIVATE ${MPI_C_LIBRARIES})
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_includes)
  set_source_files_properties(ranks/mpi_calls.cpp PROPERTIES COMPILE_OPTIONS "${mpi_includes}"
    COMPILE_DEFINITIONS "TILEWRIGHT_MPIEXEC=\"${MPIEXEC_EXECUTABLE}\";OMPI_SKIP_MPICXX;MPICH_SKIP_MPICXX")
endif()
