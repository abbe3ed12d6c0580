tilewright_module(hub PUBLIC tilewright_text)

# Only their headers: system_libraries.cpp loads the libraries.
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
target_include_directories(tilewright_hub SYSTEM PRIVATE
  $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES> ${OPENSSL_INCLUDE_DIR})
set_property(SOURCE system_libraries.cpp PROPERTY COMPILE_DEFINITIONS
  "TILEWRIGHT_BUILT_WITH_LIBCURL=\"$<TARGET_FILE:CURL::libcurl>\""
  "TILEWRIGHT_BUILT_WITH_LIBCRYPTO=\"$<TARGET_FILE:OpenSSL::Crypto>\"")
