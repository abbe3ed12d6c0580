#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "backends/emu/emu_device.h"
#include "ops/indexer/operands.h"
#include "plan/expected_workspace.h"
#include "tests/ops/host_call.h"
#include "tests/ops/on_device.h"
#include "tests/ops/simd_checks.h"
#include "tests/support/instruction_sets.h"

namespace tilewright::indexer {
namespace {

using test::HostCall;
using testing::HasSubstr;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Most tests share these keys, and so their binaries.
std::string line(std::string_view rest) { return fmt::format("indexer:heads=5,head_dim=32,page=16,{}", rest); }

// Of the first sequence.
struct KeyAt {
  KeyAt(const TestCase& inputs, int64_t key)
      : page(inputs[kBlockTable].integer(0, key / inputs[kK].extent(1))), slot(key % inputs[kK].extent(1)) {}

  int64_t page, slot;
};

// Makes every weighted sum 1, so that each key's score is its scale, exactly.
void set_scores(TestCase& inputs, const std::vector<double>& scores) {
  inputs[kQ].fill([] { return 1; });
  inputs[kWeights].fill([] { return 0; });
  for (int64_t row = 0; row < inputs[kQ].extent(0); ++row) inputs[kWeights].set(1.0 / inputs[kQ].extent(2), row, 0);
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    const auto [page, slot] = KeyAt(inputs, key);
    for (int64_t i = 0; i < inputs[kK].extent(2); ++i) inputs[kK].set(1, page, slot, i);
    inputs[kKScales].set(scores[key], page, slot);
  }
}

std::vector<double> top_by_sorting(const std::vector<double>& scores, int top) {
  std::vector<double> positions(scores.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(
      positions, [](double a, double b) { return a > b || (std::isnan(b) && !std::isnan(a)); },
      [&](double position) { return scores[static_cast<size_t>(position)]; });
  positions.resize(top);
  std::ranges::sort(positions);
  return positions;
}

class Indexer : public test::OnDevice {
 public:
  static auto devices() { return testing::Values("cpu", "emu:sm_90a", "emu:gfx942", "emu:sm_75"); }

 protected:
  bool on_cpu() { return runtime_.info().platform == Platform::cpu; }

  // The best tier's, with no self-check, so that a wrong kernel fails the test and isn't replaced.
  Plan plan_for(std::string_view text, const Params& on_gpus = {}) {
    const Tier tier = on_cpu()                                        ? Tier::simd
                      : runtime_.info().target.supports(Tier::matrix) ? Tier::matrix
                                                                      : Tier::portable;
    const Config config{kernel_name("indexer", tier), on_cpu() ? Params() : on_gpus};
    return prepare(runtime_, parse_problem(text), {.config = config, .largest_bucket_only = true, .self_check = false});
  }

  void expect_top_of(const Plan& plan, const std::vector<double>& scores) {
    TestCase inputs = inputs_of(plan);
    set_scores(inputs, scores);
    EXPECT_EQ(checked_outputs(plan, inputs)[kIndices].row(0), top_by_sorting(scores, plan.problem().integer("top")));
  }

  // In which the scores differ only in the last digit of the radix select, or only in the first, or not at all.
  void expect_top_of_hard_rows(const Plan& plan) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const std::vector odd_values{kNan, kNan, kNan, -kInfinity, -1.0, -0.0, 0.0, 0.0, -0.0, kInfinity};
    Random random(3);
    const std::vector<std::function<double()>> kinds{
        [&] { return 1 + 0x1p-23 * random.below(700); },
        [&] { return -1 - 0x1p-23 * random.below(1 << 14); },
        [&] { return std::ldexp(random.below(2) - 0.5, static_cast<int>(random.below(200)) - 100); },
        [&] { return odd_values[random.below(std::ssize(odd_values))]; },
        [&] { return random.below(50) == 0 ? -kInfinity : kNan; },
        [rising = 0]() mutable { return ++rising; },
        [] { return 2; }};
    std::vector<double> scores(plan.problem().list("kv_lens")[0]);
    for (size_t kind = 0; kind < kinds.size(); ++kind) {
      SCOPED_TRACE(kind);
      std::ranges::generate(scores, kinds[kind]);
      expect_top_of(plan, scores);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Indexer, Indexer::devices(), Indexer::name_of_device);

TEST_P(Indexer, PassesItsSelfCheckAndMatchesTheReferenceWithDeepSeeksHeads) {
  const Problem problem = parse_problem("indexer:heads=64,head_dim=128,top=40,q_lens=6/1/2/0/9,kv_lens=43/700/0/5/90");
  const Plan plan = prepare(runtime_, problem, {.largest_bucket_only = true});
  for (const Candidate& candidate : plan.buckets().back().tried)
    EXPECT_FALSE(candidate.failed) << candidate.skip_reason;
  EXPECT_EQ(check_plan(plan).failure, "");
}

TEST_P(Indexer, TakesOddSizesInSeveralPassesOverTheHeads) {
  const Plan plan =
      plan_for("indexer:heads=70,head_dim=17,top=5,page=3,dtype=e4m3fnuz,index_dtype=int64,q_lens=11/1,kv_lens=11/300");
  EXPECT_EQ(check_plan(plan).failure, "");
}

TEST_P(Indexer, WritesTheLogitsOfEachRowsRangeAndNothingElse) {
  for (const char* rest : {"q_lens=6/1/2/0/9,kv_lens=43/700/0/5/90", "index=none,q_lens=11,kv_lens=700",
                           "index=none,compact=1,q_lens=11,kv_lens=700"}) {
    const Plan plan = plan_for(line(fmt::format("top=0,{}", rest)));
    EXPECT_EQ(check_plan(plan).failure, "") << rest;
  }
}

TEST(IndexerLogits, FailTheCheckIfOneIsOffOrOutsideItsRange) {
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem(line("top=0,index=none,compact=1,q_lens=3,kv_lens=50")));
  const Op& indexer = op_of(plan.problem());
  const TestCase before = indexer.make_case(plan.problem(), Target{}, 0);
  HostCall host(plan, before);
  plan.launch(host.call);
  const auto failure_with = [&](int64_t row, double logit) {
    TestCase after = host.state();
    after[kLogits].set(logit, row, 0);
    return indexer.verify(plan.problem(), before, after, Coverage::every_row).failure;
  };
  const double right = host.state()[kLogits].get(0, 0);
  EXPECT_EQ(failure_with(0, right), "");
  EXPECT_THAT(failure_with(0, 1.1 * right + 10), HasSubstr("row 0 of logits has"));
  EXPECT_THAT(failure_with(1, 0), HasSubstr("outside its range"));
}

TEST_P(Indexer, ChoosesAsAStableSortDoes) { expect_top_of_hard_rows(plan_for(line("top=801,q_lens=1,kv_lens=2501"))); }

// The last split has fewer keys than `top`.
TEST_P(Indexer, ChoosesAlikeWhenBlocksShareARow) {
  const Plan plan = plan_for(line("top=301,q_lens=1/0,kv_lens=2201/4000"), {{"top_k_keys", 1024}});
  expect_top_of_hard_rows(plan);
}

TEST_P(Indexer, RanksAKeyWithANanLast) {
  const Plan plan = plan_for(line("top=99,q_lens=1,kv_lens=100"));
  TestCase inputs = inputs_of(plan);
  const auto [page, slot] = KeyAt(inputs, 37);
  inputs[kK].set(kNan, page, slot, 3);
  EXPECT_THAT(checked_outputs(plan, inputs)[kIndices].row(0), testing::Not(testing::Contains(37)));
}

TEST_P(Indexer, ListsEveryKeyOfAShortRowWithoutScoringIt) {
  const Plan plan = plan_for(line("top=4,q_lens=3/1,kv_lens=4/0"));
  TestCase inputs = inputs_of(plan);
  for (const int operand : {kQ, kWeights, kK, kKScales}) inputs[operand].fill([] { return kNan; });
  const HostTensor indices = checked_outputs(plan, inputs)[kIndices];
  EXPECT_THAT(indices.row(0), testing::ElementsAre(0, 1, -1, -1));
  EXPECT_THAT(indices.row(2), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(indices.row(3), testing::Each(-1));
}

TEST_P(Indexer, GivesARowTheSameListInAPrefillAndAlone) {
  const Plan plan = plan_for(line("top=50,q_lens=9,kv_lens=600"));
  TestCase inputs = inputs_of(plan);
  const HostTensor together = checked_outputs(plan, inputs)[kIndices];
  inputs[kIndices].fill([] { return 77; });
  inputs[kQStarts].set(5, 0);
  inputs[kQStarts].set(6, 1);
  inputs[kKvLens].set(597, 0);
  const HostTensor alone =
      checked_outputs(plan_for(line("top=50,q_lens=9,kv_lens=600"), {{"split_keys", 4096}}), inputs)[kIndices];
  EXPECT_EQ(alone.row(5), together.row(5));
  for (const int row : {4, 6}) EXPECT_THAT(alone.row(row), testing::Each(77));
}

TEST_P(Indexer, TakesLongerRowsThanItsProblemHadInRounds) {
  const Plan plan = plan_for(line("top=20,q_lens=1/12/0,kv_lens=60/60/60"));
  // On a GPU, the workspace then holds five rows.
  const Problem wider = parse_problem(line("top=20,q_lens=1/12/0,kv_lens=900/40/0"));
  HostCall host(plan, op_of(wider).make_case(wider, runtime_.info().target, 0));
  constexpr int64_t kEntries = 200'000 / 16;
  host.move(kBlockTable, host.reserve(3 * kEntries * sizeof(int)), kEntries);
  Tensor wide = host.views[kBlockTable];
  wide.shape[1] = kEntries;
  host.call.operands[kBlockTable] = &wide;
  take_emu_counts(runtime_.device());
  plan.launch(host.call);
  EXPECT_EQ(host.failure(), "");
  if (!on_cpu()) {
    EXPECT_EQ(take_emu_counts(runtime_.device())->launches, 6);
  }
  wide.shape[1] = (1 << 20) / 16 + 1;
  EXPECT_THAT(test::error_of([&] { plan.launch(host.call); }), HasSubstr("the plan allows at most 65536"));
}

TEST_P(Indexer, HasOffsetsOf64Bits) {
  const Plan plan = plan_for(line("top=9,q_lens=2/2,kv_lens=30/20"));
  HostCall host(plan, inputs_of(plan));
  for (const int operand : {kQ, kWeights, kK, kKScales, kIndices, kBlockTable}) host.spread(operand);
  plan.launch(host.call);
  EXPECT_EQ(host.failure(), "");
}

TEST_P(Indexer, ReplaysAGraphWithOtherLengths) {
  if (on_cpu()) GTEST_SKIP() << "cpu has no graphs";
  const Plan plan = plan_for(line("top=30,q_lens=1/1,kv_lens=2100/500"), {{"top_k_keys", 1024}});
  TestCase inputs = inputs_of(plan);
  HostCall host(plan, inputs);
  const auto graph = runtime_.device().capture(nullptr, [&] { plan.launch(host.call); });
  for (const int length : {2100, 7, 1500, 0}) {
    host.views[kKvLens].as<int>()[0] = length;
    inputs[kKvLens].set(length, 0);
    graph->replay(nullptr);
    EXPECT_EQ(op_of(plan.problem()).verify(plan.problem(), inputs, host.state(), {}).failure, "") << length;
  }
}

TEST(IndexerOnCpu, IsRightOnEveryInstructionSetAndWithEveryParameter) {
  test::for_each_instruction_set([] {
    test::Cpu cpu;
    for (const char* dtype : {"fp8", "e4m3fnuz", "bf16", "fp16"}) {
      cpu.expect_correct(
          fmt::format("indexer:heads=35,head_dim=19,top=9,page=5,dtype={},q_lens=3/1,kv_lens=10/70", dtype));
    }
  });
  test::Cpu().expect_correct_with_each_value(line("top=100,q_lens=2,kv_lens=4500"));
}

TEST(IndexerOnCpu, TakesItsRowsInRounds) {
  test::Cpu cpu;
  const Plan plan = cpu.plan("indexer:heads=1,head_dim=4,top=9,page=16,q_lens=1/40,kv_lens=50/50");
  const std::string longer = "indexer:heads=1,head_dim=4,top=9,page=16,q_lens=1/40,kv_lens=70000/50";
  EXPECT_EQ(check_case(plan, parse_problem(longer), cpu.inputs(longer)).failure, "");
}

class IndexerCheck : public testing::Test {
 protected:
  std::string failure_of(const TestCase& outputs) const {
    const Problem problem = parse_problem(line_);
    return op_of(problem).verify(problem, inputs_, outputs, Coverage::every_row).failure;
  }

  // Of a kernel that sees other inputs than the reference does.
  std::string failure_with(const std::function<void(TestCase&)>& change) {
    TestCase changed = inputs_;
    change(changed);
    return failure_of(cpu_.run(line_, changed));
  }

  test::Cpu cpu_;
  std::string line_ = "indexer:heads=64,head_dim=128,top=64,q_lens=8,kv_lens=200";
  TestCase inputs_ = cpu_.inputs(line_);
};

TEST_F(IndexerCheck, FailsAKernelThatDropsAFeature) {
  EXPECT_EQ(failure_with([](TestCase&) {}), "");
  EXPECT_THAT(failure_with([](TestCase& in) { in[kKScales].fill([] { return 1; }); }), HasSubstr("but not key"));
  EXPECT_THAT(failure_with([](TestCase& in) { in[kWeights].fill([] { return 1; }); }), HasSubstr("but not key"));
  const auto without_last_head = [](TestCase& in) {
    for (int row = 0; row < 8; ++row) in[kWeights].set(0, row, 63);
  };
  EXPECT_THAT(failure_with(without_last_head), HasSubstr("but not key"));
  const auto without_last_value = [](TestCase& in) {
    for (int i = 0; i < 8 * 64; ++i) in[kQ].set(0, i / 64, i % 64, 127);
  };
  EXPECT_THAT(failure_with(without_last_value), HasSubstr("but not key"));
  EXPECT_THAT(failure_with([](TestCase& in) { in[kKvLens].set(199, 0); }), HasSubstr("but not key"));
}

TEST_F(IndexerCheck, FailsAListOfTheWrongForm) {
  const TestCase right = cpu_.run(line_, inputs_);
  const auto failure_with_entry = [&](int place, double value) {
    TestCase wrong = right;
    wrong[kIndices].set(value, 0, place);
    return failure_of(wrong);
  };
  EXPECT_THAT(failure_with_entry(63, 193), HasSubstr("row 0 of indices has 193 at 63"));
  EXPECT_THAT(failure_with_entry(63, -1), HasSubstr("has -1 at 63"));
  EXPECT_THAT(failure_with_entry(5, right[kIndices].get(0, 4)), HasSubstr("at 5"));
}

TEST(IndexerPlans, KeepTheirWorkspaceBounded) {
  ConfigDatabase configs;
  const auto mib = [&](std::string_view lengths, const char* arch) {
    const Problem problem = parse_problem(fmt::format("indexer:heads=64,head_dim=128,top=2048,{}", lengths));
    return expected_workspace_bytes(problem, describe_gpu(arch), configs) >> 20;
  };
  for (const char* arch : {"sm_90a", "gfx942", "sm_75"}) {
    EXPECT_LE(mib("q_lens=8192,kv_lens=163840", arch), 266) << arch;
    EXPECT_LE(mib("q_lens=8x1,kv_lens=8x163840", arch), 7) << arch;
  }
}

TEST(IndexerPlans, HaveAValidDefaultForAnyShapeOnEveryCard) {
  ConfigDatabase configs;
  for (const Target& target : known_targets()) {
    for (const char* shape : {"heads=1,head_dim=1", "heads=4096,head_dim=576,dtype=bf16,align=2",
                              "heads=99,head_dim=575", "heads=64,head_dim=576,dtype=fp16", "heads=64,head_dim=256"}) {
      const Problem problem = parse_problem(fmt::format("indexer:{},top=64,q_lens=50,kv_lens=900", shape));
      for (const Candidate& each : list_candidates(problem, describe_gpu(target.arch), configs, {.use_tuned = false})) {
        EXPECT_FALSE(each.failed) << target.arch << ' ' << shape << ": " << each.skip_reason;
      }
    }
  }
}

}  // namespace
}  // namespace tilewright::indexer
