#pragma once

#include <curl/curl.h>
#include <openssl/evp.h>

// The libraries that only a download needs. Each is loaded on first use, or throws NetworkError.
namespace tilewright {

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define TW_DECLARE(prefix, name) decltype(&::prefix##name) name = nullptr;

#define TW_LIBCURL_FUNCTIONS(X) \
  X(curl_, easy_cleanup)        \
  X(curl_, easy_getinfo)        \
  X(curl_, easy_init)           \
  X(curl_, easy_perform)        \
  X(curl_, easy_setopt)         \
  X(curl_, easy_strerror)       \
  X(curl_, free)                \
  X(curl_, global_init)         \
  X(curl_, url)                 \
  X(curl_, url_cleanup)         \
  X(curl_, url_get)             \
  X(curl_, url_set)

#define TW_LIBCRYPTO_FUNCTIONS(X) \
  X(EVP_, DigestFinal_ex)         \
  X(EVP_, DigestInit_ex)          \
  X(EVP_, DigestUpdate)           \
  X(EVP_, MD_CTX_free)            \
  X(EVP_, MD_CTX_new)             \
  X(EVP_, sha1)                   \
  X(EVP_, sha256)

struct Libcurl {
  TW_LIBCURL_FUNCTIONS(TW_DECLARE)
};

struct Libcrypto {
  TW_LIBCRYPTO_FUNCTIONS(TW_DECLARE)
};

#undef TW_DECLARE

// Not linked: it brings some thirty libraries that every rank would load and every packed gpu-check would carry.
const Libcurl& libcurl();
// Not linked: a wheel would then carry a copy, which the machine's libcurl would use for TLS in place of its own.
const Libcrypto& libcrypto();

}  // namespace tilewright
