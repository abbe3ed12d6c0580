#include "server/http/router.h"

#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

constexpr std::string_view kBearer = "bearer ";

bool is_bearer(std::string_view authorization) { return to_lower(authorization.substr(0, kBearer.size())) == kBearer; }

bool has_path(const Route& route, std::string_view path) {
  const std::string_view pattern = route.path;
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
}

// Its time doesn't depend on where they differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

HttpError as_http_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const HttpError& refusal) {
    return refusal;
  } catch (const std::exception& other) {
    const auto* ours = dynamic_cast<const Error*>(&other);
    if (ours && (ours->kind() == ErrorKind::invalid_input || ours->kind() == ErrorKind::unsupported)) {
      return {400, other.what()};
    }
    log_at(LogLevel::error, "a request failed: {}", printable(other.what()));
    return {500, other.what()};
  }
}

}  // namespace

Match match_route(const Routes& routes, std::string_view method, std::string_view path) {
  if (method == "HEAD") method = "GET";
  const Route* other_method = nullptr;
  for (const Route& route : routes) {
    if (!has_path(route, path)) continue;
    if (route.method == method) return {.route = &route};
    other_method = &route;
  }
  const HttpError refusal = other_method
                                ? HttpError(405, fmt::format("{} takes {}, not {}", path, other_method->method, method))
                                : HttpError(404, fmt::format("there is no route {}", path));
  return {.route = other_method ? other_method : &routes.front(),
          .has_path = other_method != nullptr,
          .refusal = std::make_exception_ptr(refusal)};
}

std::string_view credential_in(std::string_view authorization) {
  return is_bearer(authorization) ? trim(authorization.substr(kBearer.size())) : authorization;
}

void check_api_key(std::string_view key, std::string_view authorization) {
  if (key.empty()) return;
  if (!is_bearer(authorization)) {
    throw HttpError(401, "this server needs an API key, in the header Authorization: Bearer KEY");
  }
  if (!is_same_secret(credential_in(authorization), key)) throw HttpError(401, "the API key is wrong");
}

std::string headers_for(int status, const Route& route) {
  if (status == 401) return "WWW-Authenticate: Bearer\r\n";
  if (status == 405) return fmt::format("Allow: {}\r\n", route.method);
  return status == 429 || status == 503 ? "Retry-After: 1\r\n" : "";
}

HttpResponse error_response(const Route& route, const std::exception_ptr& error) {
  const HttpError refusal = as_http_error(error);
  return {.status = refusal.status(), .body = route.error_format(refusal.status(), refusal.what())};
}

}  // namespace tilewright::server
