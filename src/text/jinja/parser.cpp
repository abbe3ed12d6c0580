#include <algorithm>
#include <utility>

#include "support/strings.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/template.h"

namespace tilewright::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(tokenize(source)) {}

  // Stops at the keyword of one of `enders`, or at the end if there are none.
  Block block(std::initializer_list<std::string_view> enders) {
    in_.descend();
    Block statements;
    while (in_.peek().kind != Token::Kind::end || enders.size() > 0) {
      if (in_.peek().kind == Token::Kind::end) in_.reject(in_quotes(*std::rbegin(enders)));
      const Token& opener = in_.next();
      const auto ends_here = [this](std::string_view ender) { return in_.at(ender); };
      if (opener.kind == Token::Kind::block_begin && std::ranges::any_of(enders, ends_here)) break;
      statements.push_back(statement(opener));
    }
    in_.ascend();
    return statements;
  }

 private:
  void end_tag() { in_.expect(Token::Kind::tag_end, "the end of the tag"); }
  std::string name() { return in_.expect(Token::Kind::name, "a name"); }

  Statement statement(const Token& opener) {
    Statement result{.kind = Kind::output, .line = opener.line};
    if (opener.kind == Token::Kind::text) {
      result.expression = {.line = opener.line, .value = opener.text};
      return result;
    }
    if (opener.kind == Token::Kind::output_begin) {
      result.expression = in_.expression_or_tuple();
    } else {
      tag(result);
    }
    end_tag();
    return result;
  }

  void tag(Statement& result) {
    const std::string keyword = name();
    if (keyword == "if") return choice(result);
    if (keyword == "for") return loop(result);
    if (keyword == "set") return assignment(result);
    if (keyword == "macro") return macro(result);
    if (keyword == "generation") {
      result.kind = Kind::generation;
      result.body = separate_body("endgeneration");
    } else if (keyword == "break" || keyword == "continue") {
      if (!in_loop_) fail_at_line(ErrorKind::invalid_input, result.line, in_quotes(keyword) + " is outside a loop");
      result.kind = keyword == "break" ? Kind::break_loop : Kind::continue_loop;
    } else if (keyword.starts_with("end") || keyword == "else" || keyword == "elif") {
      fail_at_line(ErrorKind::invalid_input, result.line, "unexpected " + in_quotes(keyword));
    } else {
      in_.refuse("the tag " + in_quotes(keyword));
    }
  }

  // A body with variables of its own.
  Block scoped_block(std::initializer_list<std::string_view> enders, bool in_loop) {
    in_.accept(":");
    end_tag();
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    const bool was_top_level = std::exchange(top_level_, false);
    Block body = block(enders);
    in_loop_ = was_in_loop;
    top_level_ = was_top_level;
    return body;
  }

  // One that `break` cannot leave.
  Block separate_body(std::string_view ender) {
    Block body = scoped_block({ender}, false);
    in_.expect(ender);
    return body;
  }

  void choice(Statement& result) {
    result.kind = Kind::choice;
    do {
      Expression condition = in_.unconditional_expression();
      in_.accept(":");
      end_tag();
      result.branches.push_back({std::move(condition), block({"elif", "else", "endif"})});
    } while (in_.accept("elif"));
    if (in_.accept("else")) {
      in_.accept(":");
      end_tag();
      result.otherwise = block({"endif"});
    }
    in_.expect("endif");
  }

  std::vector<std::string> targets() {
    const bool bracketed = in_.accept("(");
    std::vector<std::string> names{name()};
    while (in_.accept(",")) names.push_back(name());
    if (bracketed) in_.expect(")");
    return names;
  }

  void loop(Statement& result) {
    result.kind = Kind::loop;
    result.names = targets();
    in_.expect("in");
    result.expression = in_.unconditional_expression();
    if (in_.accept("if")) result.condition = in_.expression();
    if (in_.at("recursive")) in_.refuse("a recursive loop");
    result.body = scoped_block({"else", "endfor"}, true);
    if (in_.accept("else")) result.otherwise = scoped_block({"endfor"}, in_loop_);
    in_.expect("endfor");
  }

  void assignment(Statement& result) {
    if (in_.at(".", 1)) {
      result.name = name();
      in_.expect(".");
      result.names = {name()};
    } else {
      result.names = targets();
    }
    if (in_.at("|")) in_.refuse("a filter on a set block");
    result.kind = in_.accept("=") ? Kind::assignment : Kind::capture;
    if (result.kind == Kind::assignment) {
      result.expression = in_.expression_or_tuple();
    } else {
      result.body = separate_body("endset");
    }
  }

  void macro(Statement& result) {
    if (!top_level_) in_.refuse("a macro inside a loop or another macro");
    result.kind = Kind::macro;
    result.name = name();
    in_.expect("(");
    while (!in_.accept(")")) {
      result.names.push_back(name());
      if (!result.defaults.empty() || in_.at("=")) {
        in_.expect("=");
        result.defaults.push_back(in_.expression());
      }
      if (!in_.at(")")) in_.expect(",");
    }
    result.body = separate_body("endmacro");
  }

  ExpressionParser in_;
  bool in_loop_ = false;
  bool top_level_ = true;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).block({}); }

}  // namespace tilewright::jinja
