#include "plan/registry.h"

#include <vector>

#include "plan/op.h"
#include "support/strings.h"

namespace tilewright {

const Op& op_named(std::string_view name) {
  for (const Op* op : all_ops()) {
    if (op->name() == name) return *op;
  }
  std::vector<std::string_view> names;
  for (const Op* op : all_ops()) names.push_back(op->name());
  fail(ErrorKind::invalid_input, "unknown op {}; a problem line is OP:KEY=VALUE,... and the ops are {}",
       in_quotes(name), join(names, ", "));
}

Problem parse_problem(std::string_view line) {
  const Op& op = op_named(op_name_of(line));
  Problem problem = Problem::parse(op.schema(), line);
  op.validate(problem);
  return problem;
}

Problem make_problem(std::string_view op_name, const Problem::Settings& settings) {
  const Op& op = op_named(op_name);
  Problem problem = Problem::make(op.schema(), settings);
  op.validate(problem);
  return problem;
}

}  // namespace tilewright
