#include <algorithm>
#include <climits>

#include "ops/small/append_slots/operands.h"
#include "ops/small/small_op.h"
#include "templates/small/append_slots_args.h"

namespace tilewright::append_slots {
namespace {

using namespace small;

struct Shape {
  Shape(const Problem& problem, const Target&) : page(static_cast<int>(problem.integer("page"))) {}

  static Problem self_check_problem(const Problem& problem) { return problem.with("sequences", 8); }

  tw::append_slots::Args args(const Call& call, const Sizes& sizes) const {
    return {.kv_lens = call.data<const int32_t>(kKvLens),
            .block_table = call.data<const int32_t>(kBlockTable),
            .slots = call.data<int32_t>(kSlots),
            .positions = call.data<int32_t>(kPositions),
            .new_lens = call.data<int32_t>(kNewLens),
            .table_stride = view_of(call, kBlockTable).strides[0],
            .slots_stride = view_of(call, kSlots).strides[0],
            .positions_stride = view_of(call, kPositions).strides[0],
            .sequences = static_cast<int>(sizes[kSequences]),
            .new_tokens = static_cast<int>(sizes[kNewTokens]),
            .entries = call.operands[kBlockTable] != nullptr ? static_cast<int>(sizes[kEntries]) : 1,
            .page = page};
  }

  static KernelSource source() { return {.threads = kThreads}; }

  static int64_t items(const tw::append_slots::Args& args) { return matrix_items(args.sequences, args.columns()); }

  static void run_on_cpu(const tw::append_slots::Args& args, int) {
    for (int sequence = 0; sequence < args.sequences; ++sequence) {
      for (int column = 0; column < args.columns(); ++column) args.write(sequence, column);
    }
  }

  int page;
  int align = sizeof(int32_t);
};

class AppendSlots final : public ShapeOp<Shape> {
 public:
  AppendSlots()
      : ShapeOp({"append_slots",
                 {size_key("sequences", 0), size_key("page", 1, "16"), flag_key("table"), flag_key("positions")}},
                append_slots::declaration()) {}

  // The count of new tokens is no key, so this is that of make_case.
  Work work(const Problem& problem, const Target&) const override {
    const int64_t words = 2 + problem.flag("table") + kTokensEach * (1 + problem.flag("positions"));
    return {.bytes = static_cast<double>(problem.integer("sequences") * words * sizeof(int32_t))};
  }

  // Some sequences run out of room, one has a bad length, and one a bad page.
  TestCase make_case(const Problem& problem, const Target& target, uint64_t seed) const override {
    const int64_t sequences = problem.integer("sequences"), page = problem.integer("page");
    TestCase inputs(signature(problem, target), {sequences, kTokensEach, kWidth});
    Random random(seed);
    const int64_t room = std::min(problem.flag("table") ? kWidth * page : page, kLargestSize);
    for (int64_t i = 0; i < sequences; ++i)
      inputs[kKvLens].set(i == 2 ? -1 : i == 3 ? room - 1 : random.below(room), i);
    if (problem.flag("table")) inputs[kBlockTable].fill([&] { return random.below(100) - 1; });
    return inputs;
  }

  Verdict verify(const Problem& problem, const TestCase& before, const TestCase& after, Coverage) const override {
    Verdict verdict;
    const auto expect = [&](int operand, std::string_view name, int64_t row, int64_t column, int64_t expected) {
      const int64_t actual = after[operand].integer(row, column);
      if (actual != expected) verdict &= wrong_element(name, row, column, actual, expected);
    };
    const int64_t tokens = after[kSlots].extent(1);
    for (int64_t sequence = 0; sequence < before[kKvLens].extent(0); ++sequence) {
      const int64_t length = before[kKvLens].integer(sequence);
      const auto position = [&](int64_t token) {
        return length < 0 ? length : std::min<int64_t>(length + token, INT_MAX);
      };
      expect(kNewLens, "new_lens", sequence, 0, position(tokens));
      for (int64_t token = 0; token < tokens; ++token) {
        if (problem.flag("positions")) expect(kPositions, "positions", sequence, token, position(token));
        expect(kSlots, "slots", sequence, token,
               slot_of(before[kBlockTable], problem.integer("page"), sequence, position(token)));
      }
    }
    return verdict;
  }

 private:
  static constexpr int64_t kTokensEach = 11, kWidth = 3;

  static int64_t slot_of(const HostTensor& table, int64_t page, int64_t sequence, int64_t position) {
    if (position < 0 || position >= page * (table.present() ? table.extent(1) : 1)) return tw::append_slots::kNoRoom;
    const int64_t id = table.present() ? table.integer(sequence, position / page) : sequence;
    const int64_t slot = id * page + position % page;
    return id < 0 || slot > INT_MAX ? tw::append_slots::kNoRoom : slot;
  }
};

}  // namespace

const Op& op() { return the_op<AppendSlots>(); }

}  // namespace tilewright::append_slots
