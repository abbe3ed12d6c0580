#include "server/http/router.h"

#include "core/error.h"
#include "core/log.h"

namespace tilewright::server {
namespace {

bool has_path(const Route& route, std::string_view path) {
  const std::string_view pattern = route.path;
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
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
    log_at(LogLevel::error, "a request failed: {}", other.what());
    return {500, other.what()};
  }
}

}  // namespace

Match match_route(const Routes& routes, std::string_view method, std::string_view path) {
  const Route* other_method = nullptr;
  for (const Route& route : routes) {
    if (!has_path(route, path)) continue;
    if (route.method == method) return {.route = &route};
    other_method = &route;
  }
  const HttpError refusal = other_method
                                ? HttpError(405, fmt::format("{} takes {}, not {}", path, other_method->method, method))
                                : HttpError(404, fmt::format("there is no route {}", path));
  return {.route = other_method ? other_method : &routes.front(), .refusal = std::make_exception_ptr(refusal)};
}

HttpResponse error_response(const Route& route, const std::exception_ptr& error) {
  const HttpError refusal = as_http_error(error);
  return {.status = refusal.status(), .body = route.error_format(refusal.status(), refusal.what())};
}

}  // namespace tilewright::server
