#include "support/json/text.h"

#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

[[noreturn]] void reject_line(std::string_view name, int line, std::string_view cause) {
  fail(ErrorKind::invalid_input, "{}, line {}: {}", name, line, cause);
}

// Finds what the parser would let pass, and the lines that it would forget.
class Survey final : public nlohmann::json_sax<Json> {
 public:
  Survey(const std::string& text, std::string_view name) : text_(text), name_(name), input_(text) {
    Json::sax_parse(input_, this);
  }

  // Of each value, in the order in which they start.
  const std::vector<int>& lines() const { return lines_; }

  bool key(std::string& key) override {
    const auto [first, is_new] = open_.back().emplace(key, line());
    if (!is_new) reject(fmt::format("{} is given twice, first on line {}", in_quotes(key), first->second));
    return true;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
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
  bool binary(Json::binary_t&) override { return value(); }

 private:
  int line() {
    // The last character read doesn't count: after a number, it is one that the parser only looked at.
    const size_t read = text_.size() - std::max<std::streamsize>(input_.rdbuf()->in_avail(), 0);
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }
  [[noreturn]] void reject(std::string_view cause) { reject_line(name_, line(), cause); }

  bool value() {
    lines_.push_back(line());
    return true;
  }
  bool open() {
    constexpr size_t kDeepest = 64;
    if (open_.size() == kDeepest) reject(fmt::format("it is nested more than {} deep", kDeepest));
    open_.emplace_back();
    return value();
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::string_view name_;
  std::istringstream input_;
  size_t counted_ = 0;
  int line_ = 1;
  std::vector<int> lines_;
  std::vector<std::map<std::string, int>> open_;  // the keys of each, with their lines
};

void assign_lines(const Json& value, const std::vector<int>& lines, std::unordered_map<const Json*, int>& assigned) {
  assigned.emplace(&value, lines.at(assigned.size()));
  if (!value.is_structured()) return;
  for (const Json& part : value) assign_lines(part, lines, assigned);
}

}  // namespace

JsonText::JsonText(const std::string& text, std::string name) : name_(std::move(name)) {
  const Survey survey(text, name_);
  root_ = Json::parse(text);
  lines_.reserve(survey.lines().size());
  assign_lines(root_, survey.lines(), lines_);
}

void JsonText::reject(const Json& value, std::string_view cause) const { reject_line(name_, line_of(value), cause); }

void JsonText::reject_value(std::string_view name, const Json& value, std::string_view expected) const {
  reject(value, fmt::format("{} is {}; expected {}", printable(name), in_quotes(spell(value)), expected));
}

std::string spell(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace tilewright
