#include "text/answer_formats.h"

#include <algorithm>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// In both tables, the first row whose clue is in a template serves it.
constexpr auto kReasoningFormats = std::to_array<ReasoningFormat>({
    {.names = "harmony openai_gptoss gpt-oss",
     .clue = "<|channel|>analysis",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .framing = {"<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|>",
                 "<|call|>"}},
    {.names = "gemma4", .clue = "<|channel>thought", .open = "<|channel>thought", .close = "<channel|>"},
    {.names = "mistral", .clue = "[THINK]", .open = "[THINK]", .close = "[/THINK]"},
    {.names = "think qwen3 qwen3-thinking deepseek_r1 deepseek-r1 deepseek_v3 deepseek-v3 glm45 glm47 kimi_k2 "
              "minimax_m2 minimax minimax_m2_append_think minimax-append-think",
     .clue = "think>",
     .open = "<think>",
     .close = "</think>"},
});

constexpr auto kCallFormats = std::to_array<CallFormat>({
    {.names = "harmony openai gpt-oss",
     .clue = "<|channel|>commentary",
     .opens = {"<|channel|>commentary to=functions.", "<|channel|>analysis to=functions.", " to=functions."},
     .syntax = CallSyntax::object,
     .name_close = "<|message|>"},
    {.names = "gemma4",
     .clue = "<|tool_call>call:",
     .opens = {"<|tool_call>"},
     .close = "<tool_call|>",
     .syntax = CallSyntax::object,
     .call_open = "call:"},
    {.names = "kimi_k2",
     .clue = "<|tool_calls_section_begin|>",
     .opens = {"<|tool_calls_section_begin|>"},
     .close = "<|tool_calls_section_end|>",
     .syntax = CallSyntax::object,
     .call_open = "<|tool_call_begin|>functions.",
     .name_close = "<|tool_call_argument_begin|>",
     .call_close = "<|tool_call_end|>",
     .ids = CallIds::name_and_number},
    {.names = "deepseek_v32 deepseekv32",
     .clue = "DSML",
     .opens = {"<｜DSML｜function_calls>"},
     .close = "</｜DSML｜function_calls>",
     .syntax = CallSyntax::tagged,
     .call_open = "<｜DSML｜invoke name=\"",
     .name_close = "\">",
     .call_close = "</｜DSML｜invoke>",
     .key_open = "<｜DSML｜parameter name=\"",
     .key_close = R"(" string="true">)",
     .value_close = "</｜DSML｜parameter>",
     .literal_key_close = R"(" string="false">)"},
    {.names = "deepseek_v3 deepseekv3",
     .clue = "<｜tool▁calls▁begin｜>\n```json",
     .opens = {"<｜tool▁calls▁begin｜>"},
     .close = "<｜tool▁calls▁end｜>",
     .syntax = CallSyntax::object,
     .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .name_close = "```json",
     .call_close = "```<｜tool▁call▁end｜>"},
    {.names = "deepseek_v31 deepseekv31",
     .clue = "<｜tool▁calls▁begin｜>",
     .opens = {"<｜tool▁calls▁begin｜>"},
     .close = "<｜tool▁calls▁end｜>",
     .syntax = CallSyntax::object,
     .call_open = "<｜tool▁call▁begin｜>",
     .name_close = "<｜tool▁sep｜>",
     .call_close = "<｜tool▁call▁end｜>"},
    {.names = "minimax_m2 minimax-m2",
     .clue = "<minimax:tool_call>",
     .opens = {"<minimax:tool_call>"},
     .close = "</minimax:tool_call>",
     .syntax = CallSyntax::tagged,
     .call_open = "<invoke name=\"",
     .name_close = "\">",
     .call_close = "</invoke>",
     .key_open = "<parameter name=\"",
     .key_close = "\">",
     .value_close = "</parameter>"},
    {.names = "glm45 glm47 glm",
     .clue = "<arg_key>",
     .opens = {"<tool_call>"},
     .close = "</tool_call>",
     .syntax = CallSyntax::tagged,
     .key_open = "<arg_key>",
     .key_close = "</arg_key> <arg_value>",
     .value_close = "</arg_value>"},
    {.names = "qwen3_coder qwen3_xml",
     .clue = "<parameter=",
     .opens = {"<tool_call>"},
     .close = "</tool_call>",
     .syntax = CallSyntax::tagged,
     .call_open = "<function=",
     .name_close = ">",
     .call_close = "</function>",
     .key_open = "<parameter=",
     .key_close = ">",
     .value_close = "</parameter>",
     .pads_values = true},
    {.names = "hermes qwen qwen25", .clue = "<tool_call>", .opens = {"<tool_call>"}, .close = "</tool_call>"},
    {.names = "mistral",
     .clue = "[TOOL_CALLS]",
     .opens = {"[TOOL_CALLS]"},
     .syntax = CallSyntax::object,
     .name_close = "[ARGS]",
     .ids = CallIds::nine_characters},
    {.names = "pythonic llama4_pythonic",
     .clue = "func_name1(params_name1",
     .opens = {"["},
     .is_unmarked = true,
     .syntax = CallSyntax::python},
    {.names = "llama3_json llama3 llama4_json", .clue = R"("parameters": )", .opens = {"{"}, .is_unmarked = true},
});

template <class Formats>
const auto& named(const Formats& formats, std::string_view name, std::string_view what) {
  std::vector<std::string_view> known;
  for (const auto& format : formats) {
    const std::vector<std::string_view> names = split(format.names, ' ');
    if (std::ranges::count(names, name) != 0) return format;
    known.push_back(names.front());
  }
  fail(ErrorKind::invalid_input, "there is no {} parser {}; expected {}", what, in_quotes(name), join(known, ", "));
}

template <class Formats>
const auto* shown_by(const Formats& formats, std::string_view source) {
  const auto is_there = [&](std::string_view part) { return source.find(part) != std::string_view::npos; };
  const auto found = std::ranges::find_if(
      formats, [&](const auto& format) { return std::ranges::all_of(split(format.clue, '\n'), is_there); });
  return found != formats.end() ? &*found : nullptr;
}

}  // namespace

const ReasoningFormat& reasoning_format_named(std::string_view name) {
  return named(kReasoningFormats, name, "reasoning");
}
const CallFormat& call_format_named(std::string_view name) { return named(kCallFormats, name, "tool-call"); }

const ReasoningFormat* reasoning_format_of(std::string_view chat_template) {
  return shown_by(kReasoningFormats, chat_template);
}
const CallFormat* call_format_of(std::string_view chat_template) { return shown_by(kCallFormats, chat_template); }

std::vector<std::string_view> markers_of(const ReasoningFormat& format) {
  std::vector<std::string_view> markers(format.framing.begin(), format.framing.end());
  markers.insert(markers.end(), {format.open, format.close});
  return markers;
}

std::vector<std::string_view> markers_of(const CallFormat& format) {
  // Gemma's quotes, and what stands between a name and its arguments for Mistral and gpt-oss.
  std::vector<std::string_view> markers{"<|\"|>", "[CALL_ID]", "<|constrain|>"};
  markers.insert(markers.end(), format.opens.begin(), format.opens.end());
  markers.insert(markers.end(), {format.close, format.call_open, format.name_close, format.call_close, format.key_open,
                                 format.key_close, format.value_close});
  return markers;
}

}  // namespace tilewright
