#pragma once

#include <exception>
#include <string_view>

#include "server/http/route.h"

namespace tilewright::server {

// The route for a request. If there is none, its `route` only lends its error format, and `refusal` says why.
struct Match {
  const Route* route = nullptr;
  std::exception_ptr refusal;
};

// `routes` is not empty.
Match match_route(const Routes& routes, std::string_view method, std::string_view path);

// What a client is told of an exception.
HttpResponse error_response(const Route& route, const std::exception_ptr& error);

}  // namespace tilewright::server
