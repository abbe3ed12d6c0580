#pragma once

#include <exception>
#include <string_view>

#include "server/http/route.h"

namespace tilewright::server {

constexpr std::string_view kStillLoading = "the model is still loading";

// The route for a request. If there is none, its `route` only lends its error format, and `refusal` says why.
struct Match {
  const Route* route = nullptr;
  bool has_path = true;
  std::exception_ptr refusal;
};

// `routes` is not empty. HEAD counts as GET.
Match match_route(const Routes& routes, std::string_view method, std::string_view path);

// The token of a bearer, or else the whole Authorization header.
std::string_view credential_in(std::string_view authorization);

// Throws HttpError 401 unless `key` is empty, or the Authorization header bears it.
void check_api_key(std::string_view key, std::string_view authorization);

// The header lines that a status calls for, each with its line break.
std::string headers_for(int status, const Route& route);

// What a client is told of an exception.
HttpResponse error_response(const Route& route, const std::exception_ptr& error);

}  // namespace tilewright::server
