#include "hub/system_libraries.h"

#include "hub/http.h"
#include "support/environment.h"
#include "support/shared_library.h"

namespace tilewright {
namespace {

// The file that `variable` names, or else the first of `paths` that loads.
SharedLibrary load(const char* variable, std::vector<std::string> paths, std::string_view packages) {
  if (const auto named = environment_variable(variable)) paths = {*named};
  std::string first_reason;
  for (const std::string& path : paths) {
    try {
      return SharedLibrary(path);
    } catch (const Error& error) {
      if (first_reason.empty()) first_reason = error.what();
    }
  }
  throw NetworkError(
      fmt::format("{}; install the package {}, or set {} to the library's path", first_reason, packages, variable));
}

}  // namespace

#define TW_BIND(prefix, name) library.bind(functions.name, #prefix #name);

const Libcurl& libcurl() {
  static const Libcurl loaded = [] {
    // The build's copy may lie outside the loader's path, as in a conda environment.
    const SharedLibrary library = load("TILEWRIGHT_LIBCURL", {"libcurl.so.4", TILEWRIGHT_BUILT_WITH_LIBCURL},
                                       "libcurl4 (apt) or libcurl (dnf, conda)");
    Libcurl functions;
    TW_LIBCURL_FUNCTIONS(TW_BIND)
    const CURLcode code = functions.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK) fail(ErrorKind::unsupported, "libcurl cannot start: {}", functions.easy_strerror(code));
    return functions;
  }();
  return loaded;
}

const Libcrypto& libcrypto() {
  static const Libcrypto loaded = [] {
    const SharedLibrary library = load("TILEWRIGHT_LIBCRYPTO", {"libcrypto.so.3", TILEWRIGHT_BUILT_WITH_LIBCRYPTO},
                                       "libssl3 (apt), openssl-libs (dnf) or openssl (conda)");
    Libcrypto functions;
    TW_LIBCRYPTO_FUNCTIONS(TW_BIND)
    return functions;
  }();
  return loaded;
}

}  // namespace tilewright
