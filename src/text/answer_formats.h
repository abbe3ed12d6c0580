#pragma once

#include <array>
#include <string_view>
#include <vector>

// How each family of models marks its reasoning and its tool calls in an answer.
namespace tilewright {

struct ReasoningFormat {
  std::string_view names;  // ours, and then vLLM's and SGLang's, between spaces
  std::string_view clue;   // each of its lines is in a chat template that uses the format
  std::string_view open, close;
  std::array<std::string_view, 5> framing;  // what may stand around the text that follows, and is no part of it
};

enum class CallSyntax {
  envelope,  // {"name": NAME, "arguments": {...}}, or a list of those
  object,    // NAME name_close {...}; an id or a channel may come before name_close
  tagged,    // NAME name_close, and then for each argument: key_open KEY key_close VALUE value_close
  python,    // NAME(KEY=VALUE, ...), with commas between the calls
};

// What a template wants of the ids that come back to it.
enum class CallIds { any, nine_characters, name_and_number };

// A block is one of `opens`, one or more calls that each lie between call_open and call_close, and `close`. Whitespace
// may stand between any two of these. With no `close`, it has one call, and is read when the answer ends.
struct CallFormat {
  std::string_view names, clue;  // as above
  std::array<std::string_view, 3> opens;
  std::string_view close;
  // Its opening is ordinary text, and part of the call. So it must start the answer, and name one of the tools.
  bool is_unmarked = false;
  CallSyntax syntax = CallSyntax::envelope;
  std::string_view call_open, name_close, call_close;
  std::string_view key_open, key_close, value_close;
  std::string_view literal_key_close;  // in place of key_close, before a value that is no string
  bool pads_values = false;            // with a newline on each side
  CallIds ids = CallIds::any;
};

// By any of its names. These throw `invalid_input`, with the known names.
const ReasoningFormat& reasoning_format_named(std::string_view name);
const CallFormat& call_format_named(std::string_view name);

// Null if the template's source shows none.
const ReasoningFormat* reasoning_format_of(std::string_view chat_template);
const CallFormat* call_format_of(std::string_view chat_template);

// For a tokenizer, whose special tokens among them must reach the parser.
std::vector<std::string_view> markers_of(const ReasoningFormat& format);
std::vector<std::string_view> markers_of(const CallFormat& format);

}  // namespace tilewright
