// Lets the Python tests call the tokenizer and the chat template: a JSON request a line in, and an answer a line out.

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/strings.h"
#include "text/answer_parser.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace tilewright {
namespace {

using Json = nlohmann::json;

const Tokenizer& tokenizer_of(const Json& request) {
  static std::map<std::string, Tokenizer> loaded;
  const bool is_folder = request.contains("folder");
  const std::string path = request.at(is_folder ? "folder" : "tokenizer");
  if (!loaded.contains(path)) loaded.emplace(path, is_folder ? Tokenizer::load_folder(path) : Tokenizer::load(path));
  return loaded.at(path);
}

// A list of bytes can carry what a JSON string cannot.
std::string bytes_of(const Json& text) {
  if (text.is_string()) return text;
  const std::vector<unsigned char> bytes = text;
  return {bytes.begin(), bytes.end()};
}

Json encode(const Json& request) {
  const auto special = request.value("special", false) ? AddSpecialTokens::yes : AddSpecialTokens::no;
  return {{"ids", tokenizer_of(request).encode(bytes_of(request.at("encode")), special)}};
}

Json decode(const Json& request) {
  const std::vector<TokenId> ids = request.at("decode");
  const DecodeOptions options{request.value("special", false), request.value("continues", false)};
  StreamDecoder stream(tokenizer_of(request), options);
  std::vector<std::string> pieces;
  pieces.reserve(ids.size() + 1);
  for (const TokenId id : ids) pieces.push_back(stream.push(id));
  pieces.push_back(stream.finish());
  return {{"text", join(pieces, "")}, {"pieces", pieces}};
}

Json end_token(const Json& request) {
  const auto end = tokenizer_of(request).end_token();
  return {{"end", end ? Json(*end) : Json()}};
}

Json render(const Json& request) {
  const auto chat = ChatTemplate::load(request.at("model").get<std::string>());
  if (!chat) return {{"text", nullptr}};
  ChatOptions options{request.value("prompt", true), request.value("variables", "{}")};
  options.max_steps = request.value("steps", options.max_steps);
  const Json& messages = request.at("messages");
  if (messages.is_string()) return {{"text", chat->render_json(bytes_of(messages), options)}};
  std::vector<ChatMessage> plain;
  for (const Json& message : messages) plain.push_back({message.at("role"), bytes_of(message.at("content"))});
  return {{"text", chat->render(plain, options)}};
}

// The formats are those that `template` shows, unless `calls` names one.
Json parse(const Json& request) {
  const std::string source = request.value("template", "");
  AnswerSyntax syntax{.reasoning = reasoning_format_of(source),
                      .calls = request.contains("calls") ? &call_format_named(request.at("calls").get<std::string>())
                                                         : call_format_of(source)};
  syntax.starts_in_reasoning =
      syntax.reasoning != nullptr && opens_reasoning(request.value("after", ""), *syntax.reasoning);
  for (const auto& [name, schema] : request.at("tools").items())
    syntax.tools[name] = parameter_types_of(JsonValue::parse(schema.dump(), name));
  AnswerParser parser(syntax);
  for (const Json& piece : request.at("parse")) parser.push(piece.get<std::string>());
  parser.finish();
  Json calls = Json::array();
  for (const ToolCall& call : parser.calls()) calls.push_back(Json::array({call.name, call.arguments}));
  return {{"reasoning", parser.reasoning()}, {"content", parser.content()}, {"calls", calls}};
}

Json answer(const Json& request) {
  try {
    if (request.contains("parse")) return parse(request);
    if (request.contains("encode")) return encode(request);
    if (request.contains("decode")) return decode(request);
    return request.contains("end") ? end_token(request) : render(request);
  } catch (const Error& error) {
    const std::map<ErrorKind, std::string> names = {
        {ErrorKind::invalid_input, "invalid_input"}, {ErrorKind::unsupported, "unsupported"}, {ErrorKind::io, "io"}};
    return {{"error", error.what()}, {"kind", names.at(error.kind())}};
  }
}

}  // namespace
}  // namespace tilewright

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    // Writing throws for a string that isn't UTF-8, so every test checks that too.
    std::cout << tilewright::answer(nlohmann::json::parse(line)) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
