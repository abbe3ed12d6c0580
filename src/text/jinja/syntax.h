#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace tilewright::jinja {

struct Expression {
  // Each comment lists the operands.
  enum class Kind {
    literal,
    variable,
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value, ...
    attribute,    // object
    subscript,    // object, key
    slice,        // object, start, stop, step
    unary,        // operand
    binary,       // left, right
    comparison,   // first, then a `binary` with only the right operand for each link of the chain
    conditional,  // condition, if true, if false
    call,         // function, arguments
    method,       // object, arguments
    filter,       // input, arguments
    test,         // input, arguments
  };

  Kind kind = Kind::literal;
  int line = 0;
  std::string name;  // of the variable, attribute, operator, method, filter or test
  Value value;       // of a literal
  std::vector<Expression> operands;
  std::string keyword;  // an argument's name, or "*" or "**" if it is unpacked
  int depth = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Branch {
  Expression condition;
  Block body;
};

struct Statement {
  enum class Kind {
    output,      // {{ expression }}, or plain text
    choice,      // if, elif (branches) and else (otherwise)
    loop,        // for names in expression if condition: body, else otherwise
    assignment,  // set names = expression, or set name.attribute = expression
    capture,     // set name: body
    macro,       // macro name(names), with defaults for the last of them: body
    generation,  // body
    break_loop,
    continue_loop,
  };

  Kind kind;
  int line;
  std::string name;  // of the macro, or of the namespace that is assigned to
  std::vector<std::string> names;
  Expression expression;
  std::optional<Expression> condition;
  std::vector<Expression> defaults;
  std::vector<Branch> branches;
  Block body;
  Block otherwise;
};

}  // namespace tilewright::jinja
