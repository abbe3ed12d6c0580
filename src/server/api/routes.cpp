#include <optional>

#include "server/api/handlers.h"
#include "server/api/prompt.h"
#include "support/field_error.h"
#include "support/json/object.h"

namespace tilewright::server {
namespace {

constexpr int kBadRequest = 400;

struct Refusal {
  int status = kBadRequest;
  std::string_view message;
  std::optional<std::string> field;
  std::optional<std::string_view> code;
};

std::string_view openai_type(int status) {
  constexpr int kUnauthorized = 401;
  constexpr int kNotFound = 404;
  constexpr int kTooManyRequests = 429;
  constexpr int kFirstServerError = 500;
  if (status == kUnauthorized) return "authentication_error";
  if (status == kNotFound) return "not_found_error";
  if (status == kTooManyRequests) return "rate_limit_error";
  return status < kFirstServerError ? "invalid_request_error" : "server_error";
}

std::string openai_error(const Refusal& refusal) {
  JsonObject error;
  error.add("message", refusal.message).add("type", openai_type(refusal.status));
  return JsonObject().add("error", error.add("param", refusal.field).add("code", refusal.code)).text();
}

std::string sglang_error(const Refusal& refusal) {
  return JsonObject().add("error", JsonObject().add("message", refusal.message)).text();
}

struct Endpoint {
  std::string_view method;
  std::string path;
  HttpResponse (*handle)(GenerationService&, const HttpRequest&);
  std::string (*spell_error)(const Refusal&);
};

Route route_of(const Endpoint& endpoint, GenerationService& service) {
  const auto handler = [endpoint, &service](const HttpRequest& request) -> HttpResponse {
    try {
      return endpoint.handle(service, request);
    } catch (const FieldError& error) {
      const auto field = error.field().empty() ? std::nullopt : std::optional(error.field());
      Refusal refusal{.message = error.what(), .field = field};
      if (dynamic_cast<const ContextOverflow*>(&error) != nullptr) refusal.code = ContextOverflow::kCode;
      return {.status = kBadRequest, .body = endpoint.spell_error(refusal)};
    }
  };
  const auto error_format = [spell = endpoint.spell_error](int status, std::string_view message) {
    return spell({.status = status, .message = message});
  };
  return {
      .method = std::string(endpoint.method), .path = endpoint.path, .handler = handler, .error_format = error_format};
}

}  // namespace

Routes api_routes(GenerationService& service) {
  const std::vector<Endpoint> endpoints{
      {"POST", "/v1/completions", complete, openai_error},
      {"POST", "/v1/chat/completions", complete_chat, openai_error},
      {"GET", "/v1/models", list_models, openai_error},
      {"GET", std::string(kModelPath) + "*", describe_model, openai_error},
      {"POST", "/tokenize", tokenize, openai_error},
      {"POST", "/v1/tokenize", tokenize, openai_error},
      {"POST", "/detokenize", detokenize, openai_error},
      {"POST", "/v1/detokenize", detokenize, openai_error},
      {"PUT", "/generate", generate, sglang_error},
      {"POST", "/generate", generate, sglang_error},
      {"GET", "/get_model_info", model_info, sglang_error},
      {"GET", "/model_info", model_info, sglang_error},
      {"GET", "/get_server_info", server_info, sglang_error},
      {"GET", "/server_info", server_info, sglang_error},
      {"GET", "/flush_cache", flush_cache, sglang_error},
      {"POST", "/flush_cache", flush_cache, sglang_error},
  };
  Routes routes;
  for (const Endpoint& endpoint : endpoints) routes.push_back(route_of(endpoint, service));
  return routes;
}

}  // namespace tilewright::server
