#pragma once

#include <array>
#include <string>
#include <string_view>

#include "server/http/route.h"
#include "support/strings.h"

namespace tilewright::server {

// vLLM's, SGLang's and OpenAI's ways to say whose a request is.
inline constexpr auto kCacheScopeFields =
    std::to_array<std::string_view>({"cache_salt", "extra_key", "prompt_cache_key", "user", "safety_identifier"});

// For Request::cache_scope: equal only where the credential and all those fields are. Each part is hashed by itself,
// which bounds its size, and leaves none a way to stand in for another.
template <class Fields>
std::string cache_scope_of(const HttpRequest& request, const Fields& fields) {
  std::string scope = request.credential.empty() ? "" : hash_text(request.credential);
  for (const std::string_view name : kCacheScopeFields) {
    const auto value = fields[name];
    scope += !value || (value.is_text() && value.text().empty()) ? "," : "," + hash_text(value.dump());
  }
  return scope;
}

}  // namespace tilewright::server
