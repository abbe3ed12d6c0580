#include <span>
#include <utility>

#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/template.h"

namespace tilewright::jinja {
namespace {

struct Scope {
  const Scope* parent = nullptr;
  Variables variables;

  Value find(const std::string& name) const {
    for (const Scope* scope = this; scope; scope = scope->parent) {
      spend(1);
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    }
    return find_global(name) ? Value(Function{name}) : Value(Undefined{name});
  }

  void bind(const std::vector<std::string>& names, const Value& value) {
    const Values parts = names.size() == 1 ? Values{value} : value.items();
    if (parts.size() != names.size()) {
      fail(ErrorKind::invalid_input, "cannot unpack {} values into {} names", parts.size(), names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) variables[names[i]] = parts[i];
  }
};

std::string name_of(const Value& key) {
  if (key.string().size() > kMaxNameBytes)
    fail(ErrorKind::unsupported, "a name is past the limit of {} characters", kMaxNameBytes);
  spend(1);
  return key.string();
}

// After an error it is of no use but for line().
class Renderer {
 public:
  explicit Renderer(Variables variables) : top_{nullptr, std::move(variables)} {}

  std::string render(const Block& program) {
    run(program, top_);
    return std::move(output_);
  }

  int line() const { return line_; }

 private:
  enum class Flow { normal, break_loop, continue_loop };

  void descend() {
    spend(1);
    if (++depth_ > kMaxRenderDepth) fail(ErrorKind::unsupported, "macros nest past the limit of {}", kMaxRenderDepth);
  }

  Flow run(const Block& block, Scope& scope) {
    descend();
    Flow flow = Flow::normal;
    for (size_t i = 0; i < block.size() && flow == Flow::normal; ++i) flow = run(block[i], scope);
    --depth_;
    return flow;
  }

  Flow run(const Statement& statement, Scope& scope) {
    using enum Statement::Kind;
    line_ = statement.line;
    spend(1);
    switch (statement.kind) {
      case output: append(output_, evaluate(statement.expression, scope).text()); break;
      case choice: return run(chosen_block(statement, scope), scope);
      case loop: return run_loop(statement, scope);
      case assignment: assign(statement, evaluate(statement.expression, scope), scope); break;
      case capture: assign(statement, captured(statement.body, {&scope}), scope); break;
      case macro: scope.variables[statement.name] = Function{statement.name, &statement}; break;
      case generation: append(output_, captured(statement.body, {&scope})); break;
      case break_loop: return Flow::break_loop;
      case continue_loop: return Flow::continue_loop;
    }
    return Flow::normal;
  }

  const Block& chosen_block(const Statement& choice, const Scope& scope) {
    for (const Branch& branch : choice.branches) {
      if (evaluate(branch.condition, scope).truth()) return branch.body;
    }
    return choice.otherwise;
  }

  Flow run_loop(const Statement& loop, const Scope& scope) {
    const auto items = std::make_shared<Values>(evaluate(loop.expression, scope).items());
    if (loop.condition) {
      std::erase_if(*items, [&](const Value& item) {
        Scope inner{&scope};
        inner.bind(loop.names, item);
        return !evaluate(*loop.condition, inner).truth();
      });
    }
    for (int64_t i = 0; i < std::ssize(*items); ++i) {
      // Each turn starts afresh: only a namespace carries anything to the next.
      Scope inner{&scope};
      inner.variables["loop"] = Loop{items, i};
      inner.bind(loop.names, (*items)[i]);
      if (run(loop.body, inner) == Flow::break_loop) break;
    }
    Scope inner{&scope};
    return items->empty() ? run(loop.otherwise, inner) : Flow::normal;
  }

  static void assign(const Statement& statement, const Value& value, Scope& scope) {
    if (statement.name.empty()) return scope.bind(statement.names, value);
    set_attribute(scope.find(statement.name), statement.names[0], value);
  }

  std::string captured(const Block& body, Scope scope) {
    std::string outer = std::exchange(output_, {});
    run(body, scope);
    return std::exchange(output_, std::move(outer));
  }

  Value call_macro(const Statement& macro, const Arguments& arguments) {
    const Values values = arguments.match(macro.names);
    const size_t first_default = macro.names.size() - macro.defaults.size();
    Scope scope{&top_};
    for (size_t i = 0; i < values.size(); ++i) {
      const bool defaulted = i >= first_default && !arguments.gives(i, macro.names[i]);
      scope.variables[macro.names[i]] = defaulted ? evaluate(macro.defaults[i - first_default], scope) : values[i];
    }
    return captured(macro.body, std::move(scope));
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    descend();
    Value value = evaluate_lazily(expression, scope);
    --depth_;
    return value;
  }

  // The expressions that may leave an operand out.
  Value evaluate_lazily(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const std::vector<Expression>& operands = expression.operands;
    if (expression.kind == literal) return expression.value;
    if (expression.kind == variable) return scope.find(expression.name);
    if (expression.kind == conditional) return evaluate(operands[evaluate(operands[0], scope).truth() ? 1 : 2], scope);
    if (expression.kind == comparison) return evaluate_comparison(operands, scope);
    if (expression.kind == binary && (expression.name == "and" || expression.name == "or")) {
      Value left = evaluate(operands[0], scope);
      return left.truth() == (expression.name == "or") ? left : evaluate(operands[1], scope);
    }
    Values values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) values.push_back(evaluate(operand, scope));
    line_ = expression.line;
    return combine(expression, std::move(values));
  }

  bool evaluate_comparison(std::span<const Expression> chain, const Scope& scope) {
    Value left = evaluate(chain[0], scope);
    for (const Expression& link : chain.subspan(1)) {
      Value right = evaluate(link.operands[0], scope);
      line_ = link.line;
      if (!compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value combine(const Expression& expression, Values values) {
    using enum Expression::Kind;
    const std::string& name = expression.name;
    switch (expression.kind) {
      case list: return {std::move(values)};
      case tuple: return {std::move(values), ListKind::tuple};
      case dict: return dict_of_alternating(values);
      case attribute: return get_attribute(values[0], name);
      case subscript: return get_item(values[0], values[1]);
      case slice: return get_slice(values[0], values[1], values[2], values[3]);
      case unary: return apply_unary(name, values[0]);
      case binary: return apply_binary(name, values[0], values[1]);
      case method: return call_method(values[0], arguments_of(expression, name, values));
      case filter: return find_filter(name)(values[0], arguments_of(expression, name, values));
      case test: return find_test(name)(values[0], arguments_of(expression, name, values));
      default: return call_function(expression, values);
    }
  }

  Value call_function(const Expression& call, const Values& values) {
    const auto* function = values[0].get<Function>();
    if (!function || (!function->macro && !find_global(function->name))) {
      fail(ErrorKind::unsupported, "calling {} is not supported", values[0].describe());
    }
    const Arguments arguments = arguments_of(call, function->name, values);
    return function->macro ? call_macro(*function->macro, arguments) : find_global(function->name)(arguments);
  }

  static Arguments arguments_of(const Expression& call, std::string_view callee, const Values& values) {
    Arguments arguments{callee};
    for (size_t i = 1; i < values.size(); ++i) {
      const std::string& keyword = call.operands[i].keyword;
      if (keyword.empty()) {
        arguments.positional.push_back(values[i]);
      } else if (keyword == "*") {
        for (Value& item : values[i].items()) arguments.positional.push_back(std::move(item));
      } else if (keyword == "**") {
        for (const auto& [name, value] : values[i].dict().entries) arguments.named.emplace_back(name_of(name), value);
      } else {
        arguments.named.emplace_back(keyword, values[i]);
      }
      if (arguments.size() > kMaxArguments) {
        fail(ErrorKind::unsupported, "a call is past the limit of {} arguments", kMaxArguments);
      }
    }
    return arguments;
  }

  Scope top_;
  std::string output_;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

std::string render(const Block& program, Variables variables, int64_t max_steps) {
  const StepBudget budget(max_steps);
  Renderer renderer(std::move(variables));
  try {
    return renderer.render(program);
  } catch (const Error& error) {
    fail_at_line(error.kind(), renderer.line(), error.what());
  }
}

}  // namespace tilewright::jinja
