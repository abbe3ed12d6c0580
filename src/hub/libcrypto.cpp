#include "hub/libcrypto.h"

#include "hub/system_library.h"

namespace tilewright {
namespace {

Libcrypto load() {
  const SharedLibrary library = load_library({.variable = "TILEWRIGHT_LIBCRYPTO",
                                              .soname = "libcrypto.so.3",
                                              .built_with = TILEWRIGHT_BUILT_WITH_LIBCRYPTO,
                                              .packages = "libssl3 (apt), openssl-libs (dnf) or openssl (conda)"});
  Libcrypto crypto;
#define TW_BIND(name) crypto.name = function_of<decltype(::EVP_##name)>(library, "EVP_" #name);
  TW_LIBCRYPTO_FUNCTIONS(TW_BIND)
#undef TW_BIND
  return crypto;
}

}  // namespace

const Libcrypto& libcrypto() {
  static const Libcrypto loaded = load();
  return loaded;
}

}  // namespace tilewright
