#pragma once

#include <curl/curl.h>

namespace tilewright {

#define TW_LIBCURL_FUNCTIONS(X) \
  X(easy_cleanup)               \
  X(easy_getinfo)               \
  X(easy_init)                  \
  X(easy_perform)               \
  X(easy_setopt)                \
  X(easy_strerror)              \
  X(free)                       \
  X(global_init)                \
  X(url)                        \
  X(url_cleanup)                \
  X(url_get)                    \
  X(url_set)

// Each member is the function of that name after "curl_".
struct Libcurl {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define TW_DECLARE(name) decltype(&::curl_##name) name = nullptr;
  TW_LIBCURL_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

// Loads and starts it on first use, or throws NetworkError. It isn't linked, since only a download needs it, and it
// brings some thirty libraries that every rank would load and every packed gpu-check would carry.
const Libcurl& libcurl();

}  // namespace tilewright
