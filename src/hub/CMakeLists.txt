tilewright_module(hub PUBLIC tilewright_text PRIVATE nlohmann_json::nlohmann_json)

# Only their headers: libcurl.cpp and libcrypto.cpp load the libraries.
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
target_include_directories(tilewright_hub SYSTEM PRIVATE
  $<TARGET_PROPERTY:CURL::libcurl,INTERFACE_INCLUDE_DIRECTORIES> ${OPENSSL_INCLUDE_DIR})
set_property(SOURCE libcurl.cpp PROPERTY
  COMPILE_DEFINITIONS "TILEWRIGHT_BUILT_WITH_LIBCURL=\"$<TARGET_FILE:CURL::libcurl>\"")
set_property(SOURCE libcrypto.cpp PROPERTY
  COMPILE_DEFINITIONS "TILEWRIGHT_BUILT_WITH_LIBCRYPTO=\"$<TARGET_FILE:OpenSSL::Crypto>\"")
