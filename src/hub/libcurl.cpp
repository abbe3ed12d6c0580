#include "hub/libcurl.h"

#include "hub/system_library.h"
#include "support/error.h"

namespace tilewright {
namespace {

Libcurl load() {
  const SharedLibrary library = load_library({.variable = "TILEWRIGHT_LIBCURL",
                                              .soname = "libcurl.so.4",
                                              .built_with = TILEWRIGHT_BUILT_WITH_LIBCURL,
                                              .packages = "libcurl4 (apt) or libcurl (dnf, conda)"});
  Libcurl curl;
#define TW_BIND(name) curl.name = function_of<decltype(::curl_##name)>(library, "curl_" #name);
  TW_LIBCURL_FUNCTIONS(TW_BIND)
#undef TW_BIND
  const CURLcode started = curl.global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail(ErrorKind::unsupported, "libcurl cannot start: {}", curl.easy_strerror(started));
  return curl;
}

}  // namespace

const Libcurl& libcurl() {
  static const Libcurl loaded = load();
  return loaded;
}

}  // namespace tilewright
