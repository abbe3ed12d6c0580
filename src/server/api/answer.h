#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/api/choice.h"
#include "support/json/object.h"

namespace tilewright::server {

// How much of a choice the client already has.
struct Sent {
  size_t tokens = 0;
  size_t text_bytes = 0, reasoning_bytes = 0;
  size_t calls = 0;
  bool anything = false;
};

// How a route spells its answer. The choices are in the order of their questions, and then of their samples.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  // Once every choice has ended, the whole answer is these three, with commas between its choices.
  virtual std::string opening() const = 0;
  virtual JsonObject whole_choice(std::span<const Choice> choices, size_t index) const = 0;
  virtual std::string closing(std::span<const Choice> choices) const = 0;
  // An event of a stream, for a choice that has grown.
  virtual JsonObject event(std::span<const Choice> choices, size_t index, const Sent& sent) const = 0;
  // An event for when every choice has ended.
  virtual std::optional<JsonObject> last_event(std::span<const Choice> /*choices*/) const { return std::nullopt; }
  // Whether an event repeats all before it. Tokens that arrive together then share one, where each would have its own.
  virtual bool is_cumulative() const { return false; }
};

// Starts answering, unless the answer could pass a limit. Every prompt has passed check_length.
HttpResponse answer(GenerationService& service, std::vector<Question> questions, std::unique_ptr<AnswerFormat> format,
                    bool streams, const HttpRequest& http);

// 32 hexadecimal digits that no other call gives.
std::string new_answer_id();

}  // namespace tilewright::server
