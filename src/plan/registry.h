#pragma once

#include <span>
#include <string_view>

#include "core/problem.h"

namespace tilewright {

class Op;

std::span<const Op* const> all_ops();
// Throws, listing the ops, if there is none of that name.
const Op& op_named(std::string_view name);
inline const Op& op_of(const Problem& problem) { return op_named(problem.op()); }

// Parses and validates a problem line of any op.
Problem parse_problem(std::string_view line);
// The same from values: make_problem("gemm", {{"m", rows}, {"n", 64}, {"k", 128}, {"dtype", DType::bf16}}).
Problem make_problem(std::string_view op_name, const Problem::Settings& settings);

}  // namespace tilewright
