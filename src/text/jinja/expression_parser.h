#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace tilewright::jinja {

// A cursor over tokens, with Jinja's grammar of expressions.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // `word` is a symbol or a keyword.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void reject(std::string_view expected) const;
  [[noreturn]] void refuse(std::string_view construct) const;

  Expression expression();
  // Leaves a following `if` alone, as a for loop needs.
  Expression unconditional_expression();
  // "a, b" is a tuple even without brackets.
  Expression expression_or_tuple();

  // Bracket each recursion, to bound its depth.
  void descend();
  void ascend() { --depth_; }

 private:
  using Kind = Expression::Kind;
  using Level = Expression (ExpressionParser::*)();

  Expression node(Kind kind, std::string name = "") const;
  void add(Expression& parent, Expression operand) const;
  Expression wrap(Kind kind, std::string name, Expression operand) const;
  Expression literal(Value value) const;
  Expression left_to_right(std::initializer_list<std::string_view> operators, Level operand);

  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression signed_operand();
  Expression primary();
  Expression constant_or_variable();
  Expression collection(Kind kind, std::string_view closer);
  Expression with_suffixes(Expression object);
  Expression subscript(Expression object);
  Expression test(Expression input);
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace tilewright::jinja
