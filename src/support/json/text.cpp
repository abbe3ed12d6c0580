#include "support/json/text.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// The largest real files are tokenizers, of 35 MB and 2 million values.
constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr int64_t kMaxValues = 4'000'000;
constexpr int kMaxDepth = 64;

// Calls `visit` with the offset of each character that lies outside a string.
void scan_outside_strings(std::string_view json, const auto& visit) {
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += json[at] == '\\' ? 1 : 0;
    } else {
      visit(at);
    }
  }
}

// Finds what the parser would let pass, and the lines that it would forget.
class LineFinder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  LineFinder(const std::string& text, std::string_view source) : text_(text), source_(source), input_(text) {}

  JsonLines run() {
    nlohmann::json::sax_parse(input_, this);
    return std::move(lines_);
  }

  bool key(std::string& key) override {
    const auto [first, is_new] = open_.back().key_lines.emplace(key, line());
    if (!is_new) reject(fmt::format("{} is given twice, first on line {}", in_quotes(key), first->second));
    key_ = key;
    return true;
  }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    // Like "[json.exception.parse_error.101] parse error at line 1, column 2: syntax error while parsing value - ...".
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    if (message.starts_with("parse error")) message.remove_prefix(message.find(": ") + 2);
    reject(printable(message));
  }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool null() override { return value(); }
  bool boolean(bool) override { return value(); }
  bool number_integer(int64_t) override { return value(); }
  bool number_unsigned(uint64_t) override { return value(); }
  bool number_float(double, const std::string&) override { return value(); }
  bool string(std::string&) override { return value(); }
  bool binary(nlohmann::json::binary_t&) override { return value(); }

 private:
  struct Container {
    std::string path;
    size_t items = 0;
    std::map<std::string, int> key_lines;  // empty in a list
  };

  int line() {
    // The last character read doesn't count: after a number, it is one that the parser only looked at.
    const size_t read = text_.size() - std::max<std::streamsize>(input_.rdbuf()->in_avail(), 0);
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }
  [[noreturn]] void reject(std::string_view cause) {
    fail(ErrorKind::invalid_input, "{}, line {}: {}", source_, line(), cause);
  }

  bool value() {
    if (!open_.empty()) {
      Container& parent = open_.back();
      path_ = parent.key_lines.empty() ? json_path(parent.path, parent.items++) : json_path(parent.path, key_);
    }
    // Bounds the memory for each value. One with a longer path gets the line of a parent.
    constexpr size_t kMaxPathBytes = 256;
    path_.resize(std::min(path_.size(), kMaxPathBytes));
    lines_.emplace(path_, line());
    return true;
  }
  bool open() {
    if (std::ssize(open_) == kMaxDepth) reject(fmt::format("it is nested more than {} deep", kMaxDepth));
    value();
    open_.push_back({path_});
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_, source_;
  std::istringstream input_;
  size_t counted_ = 0;
  int line_ = 1;
  std::string key_, path_;  // the latest
  std::vector<Container> open_;
  JsonLines lines_;
};

}  // namespace

std::string read_json_text(const std::filesystem::path& path) {
  const std::string json = read_text_file(path, kMaxFileBytes);
  std::string quoted;
  size_t copied = 0;
  scan_outside_strings(json, [&](size_t at) {
    for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (json[at] != word.front() || at < copied || json.compare(at, word.size(), word) != 0) continue;
      quoted.append(json, copied, at - copied).append("\"").append(word).append("\"");
      copied = at + word.size();
    }
  });
  quoted.append(json, copied);
  return quoted;
}

void check_json_limits(std::string_view json, std::string_view source) {
  if (const size_t zero = json.find('\0'); zero != std::string_view::npos) {
    fail(ErrorKind::invalid_input, "{}: not valid JSON: byte {} is zero", source, zero);
  }
  int64_t depth = 0, values = 0;
  scan_outside_strings(json, [&](size_t at) {
    const bool opens = json[at] == '[' || json[at] == '{';
    if (opens && ++depth > kMaxDepth) {
      fail(ErrorKind::invalid_input, "{}: JSON nested more than {} deep", source, kMaxDepth);
    }
    if (json[at] == ']' || json[at] == '}') --depth;
    if (opens || json[at] == ',') ++values;
  });
  if (values > kMaxValues) fail(ErrorKind::invalid_input, "{}: JSON with more than {} values", source, kMaxValues);
}

std::string json_error_reason(std::string_view message, std::string_view json) {
  const bool single_line = json.find('\n') == std::string_view::npos;
  message = message.substr(0, message.find("; last read"));
  for (const std::string_view prefix : {"] ", "parse error at ", single_line ? "line 1, " : ""}) {
    if (const size_t at = message.find(prefix); at != std::string_view::npos) message.remove_prefix(at + prefix.size());
  }
  return printable(message);
}

std::string json_path(const std::string& parent, std::string_view key) {
  // Each item of a list holds a copy of its path.
  constexpr size_t kMaxKeyBytes = 200;
  return fmt::format("{}{}{}", parent, parent.empty() ? "" : ".", key.size() <= kMaxKeyBytes ? key : in_quotes(key));
}

std::string json_path(const std::string& parent, size_t index) { return fmt::format("{}[{}]", parent, index); }

JsonLines find_json_lines(const std::string& json, std::string_view source) { return LineFinder(json, source).run(); }

}  // namespace tilewright
