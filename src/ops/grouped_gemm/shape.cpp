#include "ops/grouped_gemm/shape.h"

#include <algorithm>
#include <numeric>

namespace tilewright::grouped_gemm {

Shape::Shape(const Problem& problem, const Target& target)
    : rows(problem.list("rows")),
      masked(problem.word("layout") == "masked"),
      room(masked ? std::max(problem.integer("max_rows"), std::ranges::max(rows)) : used_rows()),
      per_expert(problem, target, ceil_div(used_rows(), std::max<int64_t>(active_experts(), 1)), problem.integer("n"),
                 problem.integer("k")) {}

int64_t Shape::used_rows() const { return std::reduce(rows.begin(), rows.end()); }
int64_t Shape::active_experts() const { return experts() - std::ranges::count(rows, 0); }

Problem self_check_problem(const Problem& problem, const Target& target, int64_t m, int64_t n, int64_t k) {
  const gemm::Shape per_expert = Shape(problem, target).per_expert;
  return problem.with("rows", Problem::List{m, 0, 1})
      .with("max_rows", int64_t{0})
      .with("n", n)
      .with("k", per_expert.aligned(k))
      .with("align", int64_t{per_expert.align});
}

}  // namespace tilewright::grouped_gemm
