#pragma once

#include <openssl/evp.h>

namespace tilewright {

#define TW_LIBCRYPTO_FUNCTIONS(X) \
  X(DigestFinal_ex)               \
  X(DigestInit_ex)                \
  X(DigestUpdate)                 \
  X(MD_CTX_free)                  \
  X(MD_CTX_new)                   \
  X(sha1)                         \
  X(sha256)

// Each member is OpenSSL's function of that name after "EVP_".
struct Libcrypto {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define TW_DECLARE(name) decltype(&::EVP_##name) name = nullptr;
  TW_LIBCRYPTO_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

// Loads it on first use, or throws NetworkError. It isn't linked: a wheel or a packed gpu-check would then carry a
// copy, which the machine's libcurl would use for TLS in place of its own.
const Libcrypto& libcrypto();

}  // namespace tilewright
