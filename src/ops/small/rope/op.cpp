#include <algorithm>
#include <bit>

#include "ops/small/rope/operands.h"
#include "ops/small/rope/reference.h"
#include "ops/small/rope/simd.h"
#include "ops/small/small_op.h"
#include "plan/index_values.h"

namespace tilewright::rope {
namespace {

using namespace small;

// These keep the count of a token's values within 32 bits.
constexpr int64_t kMaxHeads = 1 << 14;
constexpr int64_t kLargestDim = 1 << 14;

// A lane for each unit of a head.
int lanes_for(int head_dim, int rotary_dim) {
  const int units = tw::rope::units_of(rotary_dim) + tw::rope::units_of(head_dim - rotary_dim);
  return static_cast<int>(std::min<int64_t>(next_power_of_two(units), tw::rope::kMaxLanes));
}

struct Shape {
  Shape(const Problem& problem, const Target& target)
      : rotary_dim(problem.integer("rotary_dim")),
        qk_norm(problem.flag("qk_norm")),
        zero_centered(problem.flag("zero_centered")),
        v_norm(problem.flag("v_norm")),
        heads(rotary_dim > 0 || qk_norm ? problem.integer("heads") : 0),
        kv_heads(problem.integer("kv_heads")),
        head_dim(problem.integer("head_dim")),
        v_dim(problem.integer("v_dim")),
        page(problem.integer("page")),
        lanes(lanes_for(head_dim, rotary_dim)),
        adjacent(problem.word("pairs") == "adjacent"),
        dtype(dtype_of(problem, "dtype", target)),
        cache_dtype(dtype_of(problem, "kv_dtype", target)),
        table_dtype(dtype_of(problem, "table_dtype", target)),
        // The second half of the rotated values starts rotary_dim bytes into a head.
        align(alignment_for(problem, {2 * head_dim, 2 * v_dim, rotary_dim}, 2)) {}

  static Problem self_check_problem(const Problem& problem) {
    const auto at_most = [&](std::string_view key, int64_t limit) { return std::min(problem.integer(key), limit); };
    return problem.with("tokens", 8)
        .with("heads", at_most("heads", 40))
        .with("kv_heads", at_most("kv_heads", 3))
        .with("page", at_most("page", 3));
  }

  tw::rope::Args args(const Call& call, const Sizes& sizes) const {
    return {.q = view_of(call, kQ),
            .k = view_of(call, kK),
            .v = view_of(call, kV),
            .cos_sin = view_of(call, kCosSin),
            .k_cache = view_of(call, kKCache),
            .v_cache = view_of(call, kVCache),
            .positions = call.data<const int32_t>(kPositions),
            .slots = call.data<const int32_t>(kSlots),
            .k_scale = call.data<const float>(kKScale),
            .v_scale = call.data<const float>(kVScale),
            .q_norm = call.data<const void>(kQNorm),
            .k_norm = call.data<const void>(kKNorm),
            .epsilon = call.scalars[kEpsilon],
            .tokens = static_cast<int>(sizes[kTokens]),
            .table_rows = static_cast<int>(sizes[kTableRows]),
            .pages = static_cast<int>(sizes[kPages]),
            .page = page,
            .heads = heads,
            .kv_heads = kv_heads,
            .head_dim = head_dim,
            .v_dim = v_dim,
            .rotary_dim = rotary_dim,
            .lane_bits = std::countr_zero(static_cast<unsigned>(lanes)),
            .rows_per_v_head = v_norm ? 1 : tw::ceil_div(v_dim, lanes * tw::rope::kUnitValues),
            .bad_indices = call.bad_indices};
  }

  KernelSource source() const {
    Spec spec;
    spec.type("T", dtype).type("Cached", cache_dtype).type("Table", table_dtype).integer("kAlign", align);
    spec.flag("kAdjacent", adjacent).flag("kNorm", qk_norm).flag("kZeroCentered", zero_centered);
    spec.flag("kNormV", v_norm).flag("kCaches", kv_heads != 0);
    return {.spec = spec, .threads = kThreads};
  }

  int64_t items(const tw::rope::Args& args) const {
    return ceil_div(int64_t{args.tokens} * args.rows_per_token() * lanes, kThreads);
  }
  void run_on_cpu(const tw::rope::Args& args, int threads) const {
    cpu::rope(args, {dtype, cache_dtype, table_dtype, adjacent, zero_centered, v_norm}, threads);
  }

  int rotary_dim;
  bool qk_norm, zero_centered, v_norm;
  int heads;  // 0 if q is absent
  int kv_heads, head_dim, v_dim, page, lanes;
  bool adjacent;
  DType dtype, cache_dtype, table_dtype;
  int align;
};

ProblemSchema rope_schema() {
  return {"rope",
          {size_key("tokens", 0), size_key("heads", 0, {}, kMaxHeads), size_key("kv_heads", 0, {}, kMaxHeads),
           size_key("head_dim", 1, {}, kLargestDim), size_key("v_dim", 0, "=head_dim", kLargestDim),
           size_key("rotary_dim", 0, "=head_dim", kLargestDim), word_key("pairs", "halves", {"halves", "adjacent"}),
           size_key("page", 1, "16"), half_type_key(),
           word_key("kv_dtype", "=dtype", {"bf16", "fp16", "fp8", "e4m3fn", "e4m3fnuz"}), flag_key("qk_norm"),
           flag_key("zero_centered"), flag_key("v_norm"), word_key("table_dtype", "fp32", {"fp32", "bf16", "fp16"}),
           align_key()}};
}

class Rope final : public ShapeOp<Shape> {
 public:
  Rope() : ShapeOp(rope_schema(), rope::declaration()) {}

  void validate(const Problem& problem) const override {
    const int64_t rotary_dim = problem.integer("rotary_dim");
    const int64_t head_dim = problem.integer("head_dim");
    if (rotary_dim > head_dim) {
      problem.refuse(fmt::format("rotary_dim is {}, which is more than head_dim, {}", rotary_dim, head_dim));
    }
    if (rotary_dim % 2 != 0) {
      problem.refuse(fmt::format("rotary_dim is {}, but values rotate in pairs, so it must be even", rotary_dim));
    }
    for (const char* key : {"zero_centered", "v_norm"}) {
      if (problem.flag(key) && !problem.flag("qk_norm")) problem.refuse(fmt::format("{}=1 needs qk_norm=1", key));
    }
    const int64_t kv_heads = problem.integer("kv_heads");
    if (problem.flag("v_norm") && (kv_heads == 0 || problem.integer("v_dim") == 0)) {
      problem.refuse("v_norm is 1, but there is no v, since kv_heads or v_dim is 0");
    }
    if (kv_heads == 0 && (problem.integer("heads") == 0 || (rotary_dim == 0 && !problem.flag("qk_norm")))) {
      problem.refuse("kv_heads is 0, which needs heads of q to rotate or to normalise");
    }
    const std::string& cached = problem.word("kv_dtype");
    if ((cached == "bf16" || cached == "fp16") && cached != problem.word("dtype")) {
      problem.refuse(fmt::format("kv_dtype is {}, but must be FP8 or dtype, {}", cached, problem.word("dtype")));
    }
  }

  // A token writes one slot, not a whole page.
  Work work(const Problem& problem, const Target& target) const override {
    return SmallOp::work(problem.with("page", 1), target);
  }

  void validate_indices(const IndexReader& reader) const override {
    if (reader.has(kPositions)) reader.read(kPositions).require_all(0, reader.sizes[kTableRows] - 1);
    if (!reader.has(kSlots)) return;
    reader.read(kSlots).require_all(tw::kPaddingIndex, reader.sizes[kPages] * reader.call[kKCache].shape[1] - 1);
  }

  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    return make_inputs(problem, signature(problem, target), seed);
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after, Coverage) const override {
    return verify_outputs(problem, before, after);
  }
};

}  // namespace

const Op& op() { return the_op<Rope>(); }

}  // namespace tilewright::rope
