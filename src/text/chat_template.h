#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tilewright {

struct ChatMessage {
  std::string role;
  std::string content;
};

struct ChatOptions {
  bool add_generation_prompt = true;
  // A JSON object of further variables, such as {"enable_thinking": false, "tools": [...]}.
  std::string variables = "{}";
  // Rendering fails past this much work, which bounds its time and its memory.
  int64_t max_steps = 50'000'000;
};

// What a user puts in place of a model's own.
struct ChatOverrides {
  std::optional<std::string> source;  // of the template
  std::string origin;                 // where that came from, for errors
  std::string variables = "{}";       // a JSON object, which ChatOptions::variables overrides in turn
};

// A model's Jinja chat template, rendered as transformers does. It is immutable, cheap to copy and thread-safe.
class ChatTemplate {
 public:
  // Reads the first template in chat_template.jinja, tokenizer_config.json and chat_template.json; empty if the model
  // has none. Throws `unsupported` for a construct that it names with its line.
  static std::optional<ChatTemplate> load(const std::filesystem::path& model_folder,
                                          const ChatOverrides& overrides = {});

  // The prompt, to be encoded with AddSpecialTokens::no. Throws `invalid_input` if the template rejects the messages.
  std::string render(std::span<const ChatMessage> messages, const ChatOptions& options = {}) const;
  // The same for a JSON array of messages, which may hold content parts and tool calls.
  std::string render_json(std::string_view messages, const ChatOptions& options = {}) const;

  // Of its template, and then of any that it has for tools.
  const std::string& source() const;

 private:
  struct Parts;

  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace tilewright
