#include "text/tool_calls.h"

#include <algorithm>
#include <optional>

#include "support/json/object.h"
#include "text/literal_reader.h"

namespace tilewright {
namespace {

using text::LiteralReader;
using Mismatch = LiteralReader::Mismatch;

// Of a key, and of what may stand between a name and its arguments.
constexpr size_t kMaxLabelBytes = 256;

std::optional<JsonValue> parsed(const std::string& json) {
  try {
    return JsonValue::parse(json, "a tool call");
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string text_in(const std::string& json) {
  const std::optional<JsonValue> value = parsed(json);
  if (!value || !value->is_text()) throw Mismatch{false};
  return value->text();
}

// As JSON, if the whole text is one literal.
std::optional<std::string> literal_in(std::string_view text) {
  // A word is whole only once something follows it.
  const std::string padded = std::string(text) + ' ';
  LiteralReader reader(padded);
  try {
    std::string json = reader.literal();
    if (reader.rest().find_first_not_of(text::kWhitespace) == std::string_view::npos && parsed(json)) return json;
  } catch (const Mismatch&) {
    return std::nullopt;
  }
  return std::nullopt;
}

class BlockReader {
 public:
  BlockReader(std::string_view text, const CallFormat& format, const Tools& tools)
      : reader_(text), format_(format), tools_(tools) {}

  std::string_view rest() const { return reader_.rest(); }

  std::vector<ToolCall> read() {
    if (format_.syntax == CallSyntax::python) {
      read_list([&] { read_python_call(); });
    } else {
      read_marked_calls();
      // With no marker before each, any run of words would be calls.
      const bool has_one_call = format_.call_open.empty() && format_.syntax != CallSyntax::envelope;
      if (has_one_call) reader_.expect(format_.close);
      while (!has_one_call && !reader_.take(format_.close)) read_marked_calls();
    }
    return std::move(calls_);
  }

 private:
  template <class Read>
  void read_list(const Read& read_item) {
    reader_.expect("[");
    read_item();
    while (reader_.take(",")) read_item();
    reader_.expect("]");
  }

  void read_marked_calls() {
    reader_.expect(format_.call_open);
    // Mistral's earlier models write a list after the same marker.
    if (LiteralReader(reader_).take("[")) {
      read_list([&] { read_envelope(); });
    } else if (format_.syntax == CallSyntax::envelope) {
      read_envelope();
    } else {
      const std::string_view name = reader_.word();
      add(name, format_.syntax == CallSyntax::object ? read_object() : read_tagged(name));
    }
    reader_.expect(format_.call_close);
  }

  void add(std::string_view name, std::string arguments) {
    const std::optional<JsonValue> value = parsed(arguments);
    if (name.empty() || !value || !value->is_object() || (format_.is_unmarked && !tools_.contains(name)))
      throw Mismatch{false};
    calls_.push_back({std::string(name), std::move(arguments)});
  }

  void read_python_call() {
    const std::string_view name = reader_.word();
    reader_.expect("(");
    add(name, LiteralReader::spell(reader_.members("=", ")")));
  }

  void read_envelope() {
    reader_.expect("{");
    std::string name;
    std::optional<std::string> arguments;
    for (auto& [key, value] : reader_.members(":", "}")) {
      if (key == R"("name")") {
        name = text_in(value);
      } else if (!arguments && (key == R"("arguments")" || key == R"("parameters")")) {
        arguments = value.starts_with('"') ? text_in(value) : std::move(value);
      } else if (key != R"("id")" && key != R"("type")") {
        throw Mismatch{false};
      }
    }
    if (format_.is_unmarked && !arguments) throw Mismatch{false};
    add(name, arguments.value_or("{}"));
  }

  std::string read_object() {
    reader_.until(format_.name_close, kMaxLabelBytes);
    return reader_.literal();
  }

  std::string read_tagged(std::string_view tool) {
    reader_.expect(format_.name_close);
    LiteralReader::Members members;
    while (reader_.take(format_.key_open)) {
      // The markers that may end a key all start alike.
      const std::string_view key = LiteralReader(reader_).until(format_.key_close.substr(0, 1), kMaxLabelBytes);
      reader_ = LiteralReader(reader_.rest().substr(key.size()));
      ParameterType type = type_of(tool, key);
      if (!format_.literal_key_close.empty()) {
        type = reader_.take(format_.literal_key_close) ? ParameterType::other : ParameterType::string;
      }
      if (format_.literal_key_close.empty() || type == ParameterType::string) reader_.expect(format_.key_close);
      members.emplace_back(JsonObject::spell(key), spell(read_tagged_value(), type));
    }
    return LiteralReader::spell(members);
  }

  // Nothing escapes value_close, so it counts only before what may follow a value.
  std::string_view read_tagged_value() {
    const std::string_view all = reader_.rest();
    const auto is_next = [&](std::string_view marker) { return LiteralReader(reader_).take(marker); };
    const std::string_view end_of_call = format_.call_close.empty() ? format_.close : format_.call_close;
    reader_.until(format_.value_close);
    while (!is_next(format_.key_open) && !is_next(end_of_call)) reader_.until(format_.value_close);
    std::string_view value = all.substr(0, all.size() - reader_.rest().size() - format_.value_close.size());
    if (format_.pads_values && value.starts_with('\n')) value.remove_prefix(1);
    if (format_.pads_values && value.ends_with('\n')) value.remove_suffix(1);
    return value;
  }

  ParameterType type_of(std::string_view tool, std::string_view key) const {
    const auto types = tools_.find(tool);
    if (types == tools_.end()) return ParameterType::other;
    const auto found = types->second.find(key);
    return found != types->second.end() ? found->second : ParameterType::other;
  }

  static std::string spell(std::string_view value, ParameterType type) {
    const std::optional<std::string> json = type == ParameterType::string ? std::nullopt : literal_in(value);
    return json && (type == ParameterType::other || json == "null") ? *json : JsonObject::spell(value);
  }

  LiteralReader reader_;
  const CallFormat& format_;
  const Tools& tools_;
  std::vector<ToolCall> calls_;
};

}  // namespace

CallBlock read_call_block(std::string_view text, const CallFormat& format, const Tools& tools) {
  BlockReader reader(text, format, tools);
  try {
    std::vector<ToolCall> calls = reader.read();
    return {std::move(calls), text.size() - reader.rest().size()};
  } catch (const Mismatch& mismatch) {
    return {.may_go_on = mismatch.ran_out};
  }
}

}  // namespace tilewright
