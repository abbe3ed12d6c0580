#include "ops/registry.h"

#include <vector>

#include "core/strings.h"
#include "ops/op.h"

namespace tilewright {

#define TW_OP(name) const Op& name##_op();
#include "op_list.inc"
#undef TW_OP

std::span<const Op* const> all_ops() {
  static const std::vector<const Op*> kOps{
#define TW_OP(name) &name##_op(),
#include "op_list.inc"  // NOLINT(readability-duplicate-include)
#undef TW_OP
  };
  return kOps;
}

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

}  // namespace tilewright
