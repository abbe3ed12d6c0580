#include "plan/op.h"

#include <algorithm>

#include "ops/gemm/inputs.h"
#include "ops/gemm/matrices.h"
#include "ops/gemm/reference.h"
#include "ops/grouped_gemm/launchers.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/grouped_gemm/shape.h"
#include "plan/index_values.h"
#include "plan/known_keys.h"

namespace tilewright::grouped_gemm {
namespace {

// Compares the rows that `expert` has in use with the reference, and in a masked layout the rest with what they were.
void compare_expert(const Shape& shape, const TestCase& before, int expert, Coverage coverage,
                    gemm::OutputComparison& comparison) {
  const gemm::Shape& each = shape.per_expert;
  const int64_t room = before[kA].extent(shape.masked ? 1 : 0);
  const double flops_per_row = 2.0 * each.projections() * each.n * each.k * (shape.masked ? shape.experts() : 1);
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < room; ++row) {
    if (!is_covered(coverage, row, room, flops_per_row)) continue;
    if (shape.masked ? row < before[kRowCounts].integer(expert) : before[kRowExperts].integer(row) == expert) {
      rows.push_back(row);
    } else if (shape.masked) {
      comparison.add_unused(expert, row);
    }
  }
  comparison.add_computed(expert, rows);
}

class GroupedGemmOp final : public Op {
 public:
  GroupedGemmOp()
      : Op({"grouped_gemm", gemm::with_format_keys({list_key("rows"), size_key("n", 1), size_key("k", 1),
                                                    word_key("layout", "contiguous", {"contiguous", "masked"}),
                                                    size_key("max_rows", 0, "0")})},
           grouped_gemm::declaration(),
           gemm::kernels_of(
               {"grouped_gemm", workload, self_check_problem, gpu_launcher, cpu_launcher, other_sources})) {}

  void validate(const Problem& problem) const override {
    gemm::validate_formats(problem, {"k"});
    const Shape shape(problem, Target{});
    if (shape.experts() > gemm::kMaxExperts) {
      problem.refuse(fmt::format("rows lists {} experts; the limit is {}", shape.experts(), gemm::kMaxExperts));
    }
    const int64_t max_rows = problem.integer("max_rows");
    if (max_rows != 0 && !shape.masked) problem.refuse("max_rows needs layout=masked");
    if (max_rows != 0 && max_rows < shape.room) {
      problem.refuse(fmt::format("max_rows is {} but an expert has {} rows", max_rows, shape.room));
    }
    const int64_t all_rows = shape.room * (shape.masked ? shape.experts() : 1);
    if (all_rows > kLargestSize) {
      problem.refuse(fmt::format("the experts have {} rows in all; the limit is {}", all_rows, kLargestSize));
    }
  }

  int alignment(const Problem& problem, const Target& target) const override {
    return Shape(problem, target).per_expert.align;
  }

  int64_t extent(const Problem& problem, std::string_view name) const override {
    if (name == "experts") return std::ssize(problem.list("rows"));
    if (name == "panel_bytes") return Shape(problem, Target{}).per_expert.packed_layout().panel_bytes();
    return name == "m" ? Shape(problem, Target{}).room : Op::extent(problem, name);
  }

  // Unless the caller lists the rows, the experts get equal numbers.
  void derive_keys(KnownKeys& keys) const override {
    if (keys.find("m") == nullptr) return;
    const int64_t rows = keys.integer("m");
    const int64_t experts = std::max<int64_t>(keys.integer("experts"), 1);
    if (keys.text("layout") != "masked") {
      return keys.learn_list("rows",
                             {{rows % experts, rows / experts + 1}, {experts - rows % experts, rows / experts}});
    }
    if (keys.find("rows") != nullptr) keys.learn("max_rows", rows);
    keys.learn_list("rows", {{experts, rows}});
  }

  void validate_indices(const IndexReader& reader) const override {
    if (reader.has(kRowCounts)) return reader.read(kRowCounts).require_all(0, reader.sizes[kRows]);
    reader.read(kRowExperts).require_all(tw::kPaddingIndex, reader.call[kB].shape[0] - 1);
  }

  // Shrinks every expert in proportion.
  Problem resized(const Problem& problem, int64_t size) const override {
    Shape shape(problem, Target{});
    const auto shrunk = [&](int64_t rows) { return ceil_div(rows * size, std::max<int64_t>(shape.room, 1)); };
    int64_t earlier = 0;
    for (int64_t& rows : shape.rows) {
      const int64_t end = earlier + rows;
      rows = shrunk(end) - shrunk(earlier);
      if (!shape.masked) earlier = end;
    }
    return problem.with("rows", shape.rows).with("max_rows", shape.masked ? size : 0);
  }

  LookupKey lookup_key(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    const gemm::Shape& per_expert = shape.per_expert;
    return {fmt::format("{} masked={}", per_expert.match_class(), shape.masked),
            {{next_power_of_two(shape.room), 1},
             {next_power_of_two(per_expert.m), 1},
             {per_expert.n, 1},
             {per_expert.k, 0.5},
             {shape.experts(), 0.5}}};
  }

  Work work(const Problem& problem, const Target& target) const override {
    const Shape shape(problem, target);
    return gemm::gemm_work(shape.per_expert, shape.used_rows(), shape.active_experts(), kEpilogueOperands);
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const Shape shape(problem, target);
    Random random(seed);
    TestCase inputs(signature(problem, target), {shape.room});
    gemm::fill_gemm_inputs(shape.per_expert, kEpilogueOperands, inputs, random);
    int64_t next_row = 0;
    for (int expert = 0; expert < shape.experts(); ++expert) {
      if (shape.masked) inputs[kRowCounts].set(shape.rows[expert], expert);
      for (int64_t i = 0; i < shape.rows[expert] && !shape.masked; ++i) inputs[kRowExperts].set(expert, next_row++);
    }
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after,
                 Coverage coverage) const override {
    const Shape shape(problem, Target{});
    gemm::OutputComparison comparison(shape.per_expert, kEpilogueOperands, before, after);
    for (int expert = 0; expert < shape.experts(); ++expert) {
      compare_expert(shape, before, expert, coverage, comparison);
    }
    for (int64_t row = 0; !shape.masked && row < before[kA].extent(0); ++row) {
      const int64_t expert = before[kRowExperts].integer(row);
      if (expert < 0 || expert >= shape.experts()) comparison.add_unused(0, row);
    }
    return comparison.verdict();
  }
};

}  // namespace

const Op& op() { return the_op<GroupedGemmOp>(); }

}  // namespace tilewright::grouped_gemm
