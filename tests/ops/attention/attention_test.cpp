#include <gmock/gmock.h>

#include <cmath>

#include "ops/attention/operands.h"
#include "tests/ops/every_tier.h"
#include "tests/ops/host_call.h"
#include "tests/support/environment.h"

namespace tilewright::attention {
namespace {

using test::HostCall;
using testing::Each;
using testing::HasSubstr;

class Attention : public test::OnEveryTier {
 protected:
  // One head size, so that most tests share their binaries.
  static std::string line(std::string_view op, std::string_view rest) {
    return fmt::format("{}:heads=5,kv_heads=1,head_dim=32,{}", op, rest);
  }
  Plan decode(std::string_view rest) { return plan_for(line("decode", rest)); }
  Plan unified(std::string_view rest) { return plan_for(line("attention", rest)); }
};
INSTANTIATE_TEST_SUITE_P(, Attention, Attention::devices(), Attention::name_of_device);

void fill_key(TestCase& inputs, int cache, int sequence, int key, double value) {
  const int64_t page = inputs[kK].extent(1);
  for (int64_t i = 0; i < inputs[cache].extent(3); ++i) {
    inputs[cache].set(value, inputs[kBlockTable].integer(sequence, key / page), key % page, 0, i);
  }
}

// Gives `key` of the first sequence a score that dwarfs all others, and says whether the last query then follows it.
bool follows_key(const Plan& plan, TestCase inputs, int key) {
  constexpr double kMarker = 77;
  inputs[kQ].fill([] { return 1; });
  fill_key(inputs, kK, 0, key, 30);
  fill_key(inputs, kV, 0, key, kMarker);
  return run_case(plan, inputs).outputs[kOut].get(inputs[kQ].extent(0) - 1, 0, 0) == kMarker;
}

TEST_P(Attention, AWindowOf4096AtLength5000StartsAtKey904) {
  const Plan plan = decode("window=4096,kv_lens=5000");
  EXPECT_TRUE(follows_key(plan, inputs_of(plan), 904));
  EXPECT_FALSE(follows_key(plan, inputs_of(plan), 903));
}

TEST_P(Attention, AChunkStartsAtAMultipleOfItsSize) {
  const Plan plan = unified("chunk=24,q_lens=9,kv_lens=50");
  EXPECT_TRUE(follows_key(plan, inputs_of(plan), 48));
  EXPECT_FALSE(follows_key(plan, inputs_of(plan), 47));
}

TEST_P(Attention, EveryRowMasksItsOwnBoundaryKeys) {
  for (const char* mask : {"causal=1", "window=5", "chunk=16", "causal=0,chunk=16", "causal=0,window=5,window_right=3",
                           "causal=0,window_right=17"}) {
    const Plan plan = unified(fmt::format("{},q_lens=40,kv_lens=70", mask));
    // With rising scores a row's last key dominates, and with falling ones its first.
    for (const double slope : {1, -1}) {
      TestCase inputs = inputs_of(plan);
      inputs[kQ].fill([] { return 1; });
      for (int key = 0; key < 70; ++key) fill_key(inputs, kK, 0, key, slope * key);
      checked_outputs(plan, inputs);
    }
  }
}

TEST_P(Attention, QueriesThatFollowAPrefixLeaveItsWindowOneByOne) {
  const Plan plan = unified("prefix=1,window=6,lse=1,q_lens=40/3/2,kv_lens=9/70/0");
  const TestCase outputs = checked_outputs(plan, inputs_of(plan));
  EXPECT_TRUE(std::isfinite(outputs[kLse].get(4, 0)));
  EXPECT_TRUE(std::isinf(outputs[kLse].get(5, 0)));
  const Plan split = decode("prefix=1,window=500,alibi=1,q_len=3,kv_lens=700/2");
  checked_outputs(split, inputs_of(split));
}

TEST_P(Attention, QueriesThatOverhangTheKeysGiveZerosUnderACausalMask) {
  const Plan plan = unified("overhang=1,lse=1,q_lens=70/3,kv_lens=9/70");
  const TestCase outputs = checked_outputs(plan, inputs_of(plan));
  EXPECT_THAT(outputs[kOut].row(60, 0), Each(0));
  EXPECT_TRUE(std::isfinite(outputs[kLse].get(61, 0)));
  EXPECT_EQ(check_plan(unified("overhang=1,causal=0,window=4,window_right=30,q_lens=70/3,kv_lens=9/2")).failure, "");
}

TEST_P(Attention, EachSequenceMayHaveItsOwnSlopes) {
  EXPECT_EQ(check_plan(decode("alibi=1,batched_alibi=1,q_len=3,kv_lens=700/5/40")).failure, "");
}

TEST_P(Attention, IgnoresNanInUnusedSlotsAndBeforeTheWindow) {
  const Plan plan = decode("window=40,kv_lens=300/3");
  const TestCase inputs = inputs_of(plan);
  ASSERT_TRUE(std::isnan(inputs[kV].get(inputs[kBlockTable].integer(1, 0), 3)));
  ASSERT_TRUE(std::isnan(inputs[kV].get(inputs[kBlockTable].integer(0, 259 / 16), 259 % 16)));
  checked_outputs(plan, inputs);
}

TEST_P(Attention, APaddingSequenceGivesZerosAndAnLseOfMinusInfinity) {
  const Plan plan = decode("lse=1,kv_lens=600/0/5");
  const TestCase outputs = checked_outputs(plan, inputs_of(plan));
  EXPECT_THAT(outputs[kOut].row(1, 4), Each(0));
  EXPECT_THAT(outputs[kLse].row(1), Each(-INFINITY));
}

TEST_P(Attention, LeavesRowsPastTheLastSequenceAlone) {
  const Plan plan = unified("q_lens=1/20,kv_lens=9/30");
  TestCase inputs = inputs_of(plan);
  inputs[kQStarts].set(4, 2);
  EXPECT_TRUE(std::isnan(checked_outputs(plan, inputs)[kOut].get(4)));
}

TEST_P(Attention, DoesNothingWithNoTokens) {
  const Plan plan = unified("q_lens=0/0,kv_lens=0/7");
  EXPECT_EQ(check_plan(plan).failure, "");
}

TEST_P(Attention, HandlesScoresThatAreAllBelowMinusFiftyThousand) {
  const Plan plan = decode("kv_lens=300");
  TestCase inputs = inputs_of(plan);
  inputs[kQ].fill([] { return 128; });
  for (int key = 0; key < 300; ++key) fill_key(inputs, kK, 0, key, key % 100 == 7 ? -96 : -128);
  checked_outputs(plan, inputs);
}

TEST_P(Attention, TakesANegativeSoftmaxScale) {
  const Plan plan = unified("q_lens=9,kv_lens=150");
  TestCase inputs = inputs_of(plan);
  inputs.scalars[kSoftmaxScale] = -2;
  checked_outputs(plan, inputs);
}

TEST_P(Attention, CapsAScoreOfFiveThousand) {
  const Plan plan = decode("softcap=50,kv_lens=40");
  TestCase inputs = inputs_of(plan);
  inputs[kQ].fill([] { return 8; });
  fill_key(inputs, kK, 0, 11, 112);
  fill_key(inputs, kK, 0, 12, 4);
  checked_outputs(plan, inputs);
}

TEST_P(Attention, SumsSixtyFourThousandKeysInFp16) {
  const Plan plan = decode("dtype=fp16,kv_lens=65536");
  checked_outputs(plan, inputs_of(plan));
}

TEST_P(Attention, ServesMoreSequencesThanAGridsYCanCount) {
  if (on_hopper() && !test::long_mode())
    GTEST_SKIP() << "takes half a minute on this tier, so only the long run has it";
  const Plan plan = plan_for("decode:heads=1,kv_heads=1,head_dim=32,page=1,kv_lens=2/65535x0/3");
  checked_outputs(plan, inputs_of(plan));
}

TEST_P(Attention, ReachesPagesAndQueriesBeyondFourBillionElements) {
  for (const Plan& plan : {decode("kv_lens=40/20"), unified("q_lens=3/1,kv_lens=40/20")}) {
    HostCall host(plan, inputs_of(plan));
    for (const int operand : {kQ, kK, kV, kOut, kBlockTable}) host.spread(operand);
    plan.launch(host.call);
    EXPECT_EQ(host.failure(), "");
  }
}

TEST_P(Attention, TakesInterleavedKeysAndValuesAndQueriesFromPackedQkv) {
  const Plan plan = unified("q_lens=7/1,kv_lens=40/20");
  HostCall host(plan, inputs_of(plan));
  const int64_t page = host.views[kK].strides[0];
  std::byte* cache = host.reserve(1 << 20);
  host.move(kK, cache, 2 * page);
  host.move(kV, cache + page * size_of(DType::bf16), 2 * page);
  host.move(kQ, host.reserve(1 << 20), (5 + 1 + 1) * 32);
  plan.launch(host.call);
  EXPECT_EQ(host.failure(), "");
}

TEST_P(Attention, RefusesAnOutputWithAnotherHeadCountAndWritesNothing) {
  const Plan plan = decode("kv_lens=163");
  const TestCase inputs = inputs_of(plan);
  HostCall host(plan, inputs);
  host.views[kOut].shape[1] = 2;
  EXPECT_EQ(test::error_of([&] { plan.launch(host.call); }),
            "decode: out has 2 heads but the problem has 5\n  problem: " + line("decode", "kv_lens=163"));
  EXPECT_TRUE(test::same_bits(host.state()[kOut], inputs[kOut]));
}

// The last sequence of `all`, cut to `kv_len` keys, with the last `q_len` of those as its queries.
TestCase part_of(const TestCase& all, const Plan& plan, int q_len, int kv_len) {
  const int64_t sequence = all[kKvLens].extent(0) - 1;
  const int64_t first = all[kQ].extent(0) - (all[kKvLens].integer(sequence) - kv_len) - q_len;
  TestCase part(plan.signature(), {q_len, 1, all[kK].extent(0), all[kBlockTable].extent(1)});
  part[kK] = all[kK];
  part[kV] = all[kV];
  part[kKvLens].set(kv_len, 0);
  if (part[kQStarts].present()) part[kQStarts].fill([start = -q_len, q_len]() mutable { return start += q_len; });
  part[kBlockTable].fill([&, i = 0]() mutable { return all[kBlockTable].get(sequence, i++); });
  part[kQ].fill([&, i = 0]() mutable {
    const int at = i++;
    return all[kQ].get(first + at / 32 / 5, at / 32 % 5, at % 32);
  });
  return part;
}

TEST_P(Attention, ADeterministicRowHasTheSameBitsAloneInChunksAndInDecode) {
  // fp32 results show differences that rounding to 16 bits would hide.
  const std::string mode = "deterministic=1,out_dtype=fp32,window=200,";
  const Plan batch = unified(mode + "q_lens=63x1/150,kv_lens=63x20/300");
  const TestCase all = inputs_of(batch);
  const TestCase together = checked_outputs(batch, all);
  const auto expect_same = [&](const Plan& plan, int q_len, int kv_len) {
    const TestCase apart = run_case(plan, part_of(all, plan, q_len, kv_len)).outputs;
    for (int row = 0; row < q_len * 5; ++row) {
      ASSERT_EQ(apart[kOut].row(row / 5, row % 5), together[kOut].row(63 + kv_len - q_len - 150 + row / 5, row % 5));
    }
  };
  expect_same(unified(mode + "q_lens=150,kv_lens=300"), 150, 300);
  expect_same(unified(mode + "q_lens=37,kv_lens=251"), 37, 251);
  for (const int kv_len : {151, 256, 300}) expect_same(decode(mode + "kv_lens=300"), 1, kv_len);
}

TEST(MixedBatch, BothStrategiesMatchTheReference) {
  const Problem problem =
      parse_problem("attention:heads=5,kv_heads=1,head_dim=32,sinks=1,lse=1,q_lens=1/30/1/1,kv_lens=700/45/0/3");
  for (const auto& [device, kernel] :
       {std::pair{"emu:sm_89", "attention_matrix"}, {"emu:gfx1100", "attention_portable"}}) {
    Runtime runtime(device);
    for (const int apart : {0, 1, 32}) {
      const Plan plan =
          prepare(runtime, problem, {.config = Config{kernel, {{"decode_apart", apart}}}, .largest_bucket_only = true});
      EXPECT_EQ(plan.workspace_bytes() != 0, apart != 0);
      EXPECT_EQ(check_plan(plan).failure, "") << device << " " << apart;
    }
  }
}

TEST(SplitDecode, RefusesAWorkspaceSizedForFewerHeads) {
  Runtime runtime("emu:sm_89");
  const Plan plan = prepare(runtime, parse_problem("decode:heads=5,kv_heads=1,head_dim=32,kv_lens=600"));
  HostCall host(plan, op_of(plan.problem()).make_case(plan.problem(), runtime.info().target, 0));
  host.call.workspace_bytes /= 5;
  EXPECT_THAT(test::error_of([&] { plan.launch(host.call); }), HasSubstr("decode: workspace has"));
}

TEST(AttentionProblem, RefusesAWindowThatWouldLeaveEveryLaterKeyVisible) {
  const std::string line = "attention:heads=1,kv_heads=1,head_dim=8,q_lens=9,kv_lens=9,window=3,causal=0";
  EXPECT_THAT(test::error_of([&] { parse_problem(line); }), HasSubstr("a window with causal=0 is not supported"));
  EXPECT_NO_THROW(parse_problem(line + ",prefix=1"));
}

// Weak inputs would let a kernel that forgot a feature pass.
TEST(AttentionCheck, FailsAKernelThatDropsAnyFeature) {
  Runtime runtime("cpu");
  const std::string line = "attention:heads=8,kv_heads=2,head_dim=64,q_lens=40/1,kv_lens=90/31";
  const Plan plain = prepare(runtime, parse_problem(line));
  for (const char* feature :
       {"window=80", "chunk=64", "causal=0", "softcap=50", "sinks=1", "alibi=1", "mask=1", "causal=0,window_right=1"}) {
    const Problem wanted = parse_problem(line + "," + feature);
    const bool has_operand = wanted.flag("sinks") || wanted.flag("alibi") || wanted.flag("mask");
    const TestCase inputs = op_of(wanted).make_case(has_operand ? wanted : plain.problem(), Target{}, 0);
    TestCase without = inputs;
    without[kSinks] = without[kAlibi] = without[kMask] = HostTensor();
    const TestCase outputs = run_case(plain, without).outputs;
    EXPECT_THAT(op_of(wanted).verify(wanted, inputs, outputs, {}).failure, HasSubstr("is off by")) << feature;
  }
}

}  // namespace
}  // namespace tilewright::attention
