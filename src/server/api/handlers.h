#pragma once

#include "server/generation.h"
#include "support/json/value.h"

// What each route does. They throw FieldError for a bad field.
namespace tilewright::server {

// A model's name follows it.
constexpr std::string_view kModelPath = "/v1/models/";

// OpenAI's.
HttpResponse complete(GenerationService& service, const HttpRequest& request);
HttpResponse complete_chat(GenerationService& service, const HttpRequest& request);
HttpResponse list_models(GenerationService& service, const HttpRequest& request);
HttpResponse describe_model(GenerationService& service, const HttpRequest& request);

// SGLang's.
HttpResponse generate(GenerationService& service, const HttpRequest& request);
HttpResponse model_info(GenerationService& service, const HttpRequest& request);
HttpResponse server_info(GenerationService& service, const HttpRequest& request);
HttpResponse flush_cache(GenerationService& service, const HttpRequest& request);

// vLLM's and SGLang's.
HttpResponse tokenize(GenerationService& service, const HttpRequest& request);
HttpResponse detokenize(GenerationService& service, const HttpRequest& request);

// Throws HttpError 404 if `body` names another model.
void check_model_field(const JsonValue& body, const ServedModel& model);

}  // namespace tilewright::server
