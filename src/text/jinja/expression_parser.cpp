#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "support/strings.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"

namespace tilewright::jinja {
namespace {

void check_depth(int depth, int line) {
  if (depth <= kMaxSyntaxDepth) return;
  fail_at_line(ErrorKind::unsupported, line, fmt::format("the template nests past the limit of {}", kMaxSyntaxDepth));
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) reject(in_quotes(word));
}

const std::string& ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) reject(description);
  return next().text;
}

void ExpressionParser::reject(std::string_view expected) const {
  const std::string found = peek().kind == Token::Kind::end ? "the end of the template" : in_quotes(peek().text);
  fail_at_line(ErrorKind::invalid_input, peek().line, fmt::format("expected {} but found {}", expected, found));
}

void ExpressionParser::refuse(std::string_view construct) const {
  fail_at_line(ErrorKind::unsupported, peek().line, fmt::format("{} is not supported", construct));
}

void ExpressionParser::descend() { check_depth(++depth_, peek().line); }

Expression ExpressionParser::node(Kind kind, std::string name) const {
  return {.kind = kind, .line = peek().line, .name = std::move(name)};
}

// A chain such as a + b + c is parsed in a loop but evaluated by recursion, so the tree's own depth is bounded too.
void ExpressionParser::add(Expression& parent, Expression operand) const {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  check_depth(parent.depth, parent.line);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::wrap(Kind kind, std::string name, Expression operand) const {
  Expression parent = node(kind, std::move(name));
  add(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::literal(Value value) const { return {.line = peek().line, .value = std::move(value)}; }

Expression ExpressionParser::left_to_right(std::initializer_list<std::string_view> operators, Level operand) {
  Expression left = (this->*operand)();
  while (std::ranges::any_of(operators, [this](std::string_view word) { return at(word); })) {
    left = wrap(Kind::binary, next().text, std::move(left));
    add(left, (this->*operand)());
  }
  return left;
}

Expression ExpressionParser::expression_or_tuple() {
  Expression first = expression();
  if (!at(",")) return first;
  Expression tuple = wrap(Kind::tuple, "", std::move(first));
  while (accept(",") && peek().kind != Token::Kind::tag_end && !at(")")) add(tuple, expression());
  return tuple;
}

Expression ExpressionParser::expression() {
  descend();
  Expression result = unconditional_expression();
  while (accept("if")) {
    Expression conditional = wrap(Kind::conditional, "", unconditional_expression());
    add(conditional, std::move(result));
    add(conditional, accept("else") ? expression() : literal(Undefined{"if without else"}));
    result = std::move(conditional);
  }
  ascend();
  return result;
}

Expression ExpressionParser::unconditional_expression() {
  return left_to_right({"or"}, &ExpressionParser::conjunction);
}
Expression ExpressionParser::conjunction() { return left_to_right({"and"}, &ExpressionParser::negation); }
Expression ExpressionParser::sum() { return left_to_right({"+", "-"}, &ExpressionParser::concatenation); }
Expression ExpressionParser::concatenation() { return left_to_right({"~"}, &ExpressionParser::product); }
Expression ExpressionParser::product() { return left_to_right({"*", "/", "//", "%"}, &ExpressionParser::power); }
Expression ExpressionParser::power() { return left_to_right({"**"}, &ExpressionParser::filtered); }

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  descend();
  Expression operand = negation();
  ascend();
  return wrap(Kind::unary, "not", std::move(operand));
}

Expression ExpressionParser::comparison() {
  const auto at_operator = [this] {
    return at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in") || (at("not") && at("in", 1));
  };
  Expression first = sum();
  if (!at_operator()) return first;
  Expression chain = wrap(Kind::comparison, "", std::move(first));
  while (at_operator()) {
    std::string name = accept("not") ? "not " : "";
    name += next().text;
    add(chain, wrap(Kind::binary, std::move(name), sum()));
  }
  return chain;
}

Expression ExpressionParser::filtered() {
  Expression result = signed_operand();
  while (at("|") || at("is")) {
    if (next().text == "is") {
      result = test(std::move(result));
      continue;
    }
    if (peek().kind == Token::Kind::name && !find_filter(peek().text)) refuse("the filter " + in_quotes(peek().text));
    result = wrap(Kind::filter, expect(Token::Kind::name, "the name of a filter"), std::move(result));
    if (accept("(")) arguments(result);
  }
  return result;
}

Expression ExpressionParser::test(Expression input) {
  const bool negated = accept("not");
  if (peek().kind == Token::Kind::name && !find_test(peek().text)) refuse("the test " + in_quotes(peek().text));
  Expression result = wrap(Kind::test, expect(Token::Kind::name, "the name of a test"), std::move(input));
  const bool at_bare_argument = peek().kind == Token::Kind::symbol
                                    ? at("[") || at("{")
                                    : peek().kind != Token::Kind::tag_end && !at("else") && !at("or") && !at("and");
  if (accept("(")) {
    arguments(result);
  } else if (at_bare_argument) {
    add(result, with_suffixes(primary()));
  }
  if (negated) return wrap(Kind::unary, "not", std::move(result));
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!at("-") && !at("+")) return with_suffixes(primary());
  std::string sign = next().text;
  descend();
  Expression operand = signed_operand();
  ascend();
  return wrap(Kind::unary, std::move(sign), std::move(operand));
}

Expression ExpressionParser::primary() {
  if (accept("[")) return collection(Kind::list, "]");
  if (accept("{")) return collection(Kind::dict, "}");
  if (!accept("(")) return constant_or_variable();
  Expression inner = at(")") ? node(Kind::tuple) : expression_or_tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::constant_or_variable() {
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += next().text;
    return literal(std::move(text));
  }
  if (peek().kind == Token::Kind::integer || peek().kind == Token::Kind::real) {
    const auto integer = parse_integer(peek().text);
    const auto real = peek().kind == Token::Kind::real ? parse_real(peek().text) : std::nullopt;
    if (!integer && !real) refuse("a number as large as " + in_quotes(peek().text));
    next();
    return literal(integer ? Value(*integer) : Value(*real));
  }
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(None{});
  return node(Kind::variable, expect(Token::Kind::name, "a value"));
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression result = node(kind);
  while (!accept(closer)) {
    add(result, expression());
    if (kind == Kind::dict) {
      expect(":");
      add(result, expression());
    }
    if (!at(closer)) expect(",");
  }
  return result;
}

Expression ExpressionParser::with_suffixes(Expression object) {
  while (true) {
    if (accept("[")) {
      object = subscript(std::move(object));
    } else if (accept("(")) {
      object = wrap(Kind::call, "", std::move(object));
      arguments(object);
    } else if (!accept(".")) {
      return object;
    } else if (peek().kind == Token::Kind::integer) {
      object = wrap(Kind::subscript, "", std::move(object));
      add(object, constant_or_variable());
    } else {
      const Kind kind = at("(", 1) ? Kind::method : Kind::attribute;
      object = wrap(kind, expect(Token::Kind::name, "the name of an attribute"), std::move(object));
      if (accept("(")) arguments(object);
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [this] { return at(":") || at("]") ? literal(None{}) : expression(); };
  Expression result = wrap(Kind::subscript, "", std::move(object));
  add(result, at(":") ? literal(None{}) : expression());
  if (accept(":")) {
    result.kind = Kind::slice;
    add(result, bound());
    accept(":");
    add(result, bound());
  }
  expect("]");
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  while (!accept(")")) {
    std::string keyword;
    if (at("*") || at("**")) {
      keyword = next().text;
    } else if (at("=", 1)) {
      keyword = expect(Token::Kind::name, "the name of an argument");
      next();
    }
    add(call, expression());
    call.operands.back().keyword = std::move(keyword);
    if (!at(")")) expect(",");
  }
}

}  // namespace tilewright::jinja
