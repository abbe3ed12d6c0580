// FP8 outputs whose scales are by token, by tensor or given, in blocks of any size, or powers of two.

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "ops/small/quantize/operands.h"
#include "ops/small/rmsnorm/operands.h"
#include "tests/ops/every_tier.h"
#include "tests/support/environment.h"
#include "tests/support/instruction_sets.h"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

// The first few share a binary. Between them, they have each size of team and each number of launches.
constexpr std::array kLines{
    "quantize:m=5,k=2600,granularity=token",
    "quantize:m=70,k=40,granularity=token,pow2=1,eps=0.5",
    "quantize:m=5,k=200,granularity=tensor,pow2=1",
    "quantize:m=6,k=8400,granularity=tensor",
    "quantize:m=5,k=8400,granularity=static",
    "quantize:m=5,k=1000,block=96,scales=column",
    "quantize:m=4,k=17000,block=9000",
    "quantize:m=4,k=72,block=1073741824",
    "quantize:m=5,k=333,block=7,dtype=fp32,out_dtype=e4m3fnuz",
    "quantize:m=5,k=33,block=1,weights=1,dtype=fp32,out_dtype=e4m3fnuz",
    "quantize:m=5,k=600,block=256,dtype=fp16",
    "quantize:m=45,k=120,block=20,weights=1",
    "quantize:m=5,k=4400,block=2104,weights=1",
    "rmsnorm:tokens=3,hidden=2600,residual=1,out_dtype=fp8,granularity=token",
    "rmsnorm:tokens=2,hidden=16501,residual=1,dtype=fp16,out_dtype=e4m3fnuz,granularity=token,pow2=1",
    "rmsnorm:tokens=3,hidden=131,out_dtype=fp8,granularity=static",
    "rmsnorm:tokens=3,hidden=2600,residual=1,out_dtype=fp8,pow2=1",
};

using Granularities = OnDevice;
INSTANTIATE_TEST_SUITE_P(On, Granularities, OnDevice::devices(), OnDevice::name_of_device);

TEST_P(Granularities, PassTheirSelfChecksAndMatchTheReference) {
  for (const char* line : kLines) EXPECT_EQ(check_plan(prepare(runtime_, parse_problem(line))).failure, "") << line;
}

TEST(GranularitiesOnCpu, MatchTheReferenceWithEveryInstructionSet) {
  for_each_instruction_set([] {
    Runtime runtime("cpu");
    for (const char* line : kLines) EXPECT_EQ(check_plan(prepare(runtime, parse_problem(line))).failure, "") << line;
  });
}

// So many values give each thread several runs, and each block several items.
TEST_P(Granularities, FindATensorsLargestValueInItsLastRow) {
  const Plan plan =
      plan_for(long_mode() ? "quantize:m=8200,k=264,granularity=tensor" : "quantize:m=80,k=264,granularity=tensor");
  TestCase inputs = inputs_of(plan);
  HostTensor& x = inputs[quantize::kX];
  x.set(-0x1p20, x.extent(0) - 1, 263);
  const TestCase outputs = checked_outputs(plan, inputs);
  EXPECT_EQ(outputs[quantize::kScales].get(0),
            0x1p20F / (outputs[quantize::kCodes].dtype() == DType::e4m3fn ? 448 : 224));
}

TEST_P(Granularities, SaturateUnderAGivenScale) {
  const Plan plan = plan_for("quantize:m=1,k=8,granularity=static");
  TestCase inputs = inputs_of(plan);
  inputs[quantize::kGivenScale].set(0.5, 0);
  inputs[quantize::kX].set(3, 0, 0);
  inputs[quantize::kX].set(-1e30, 0, 1);
  const HostTensor codes = checked_outputs(plan, inputs)[quantize::kCodes];
  EXPECT_EQ(codes.get(0, 0), 6);
  EXPECT_EQ(codes.get(0, 1), -fp8_maximum(codes.dtype()));
}

TEST_P(Granularities, GiveRmsNormTheBitsOfQuantisingItsResult) {
  const Plan plain = plan_for("rmsnorm:tokens=3,hidden=2600,residual=1");
  const HostTensor normalized = run_case(plain, inputs_of(plain)).outputs[rmsnorm::kOut];
  for (const std::string keys : {"granularity=token", "granularity=token,pow2=1", "pow2=1"}) {
    const Plan fused = plan_for("rmsnorm:tokens=3,hidden=2600,residual=1,out_dtype=fp8," + keys);
    const TestCase together = run_case(fused, inputs_of(fused)).outputs;
    const Plan apart = plan_for("quantize:m=3,k=2600," + keys);
    TestCase inputs = inputs_of(apart);
    inputs[quantize::kX] = normalized;
    const TestCase quantized = run_case(apart, inputs).outputs;
    for (int row = 0; row < 3; ++row) {
      EXPECT_EQ(together[rmsnorm::kOut].row(row), quantized[quantize::kCodes].row(row)) << keys;
      EXPECT_EQ(together[rmsnorm::kOutScales].row(row), quantized[quantize::kScales].row(row)) << keys;
    }
  }
}

using PowersOfTwo = OnEveryTier;
INSTANTIATE_TEST_SUITE_P(On, PowersOfTwo, OnEveryTier::devices(), OnDevice::name_of_device);

TEST_P(PowersOfTwo, ScaleAttentionsOutput) {
  const Plan plan = plan_for("decode:heads=6,kv_heads=2,head_dim=64,kv_lens=40/0/7,out_dtype=fp8,pow2=1");
  EXPECT_EQ(check_plan(plan).failure, "");
}

// The outputs of a problem with `run`, checked as those of one with `asked`.
std::string failure_of(const std::string& sizes, const std::string& asked, const std::string& run) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem(sizes + asked);
  const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
  const TestCase outputs = run_case(prepare(runtime, parse_problem(sizes + run)), inputs).outputs;
  return op_of(problem).verify(problem, inputs, outputs, Coverage::every_row).failure;
}

TEST(GranularityChecks, FailWhenPow2IsDroppedOrAdded) {
  for (const char* sizes :
       {"quantize:m=3,k=300,granularity=token", "quantize:m=3,k=300,granularity=tensor",
        "rmsnorm:tokens=3,hidden=300,out_dtype=fp8", "rmsnorm:tokens=3,hidden=300,out_dtype=fp8,granularity=token",
        "attention:heads=4,kv_heads=2,head_dim=64,q_lens=3,kv_lens=9,out_dtype=fp8",
        "decode:heads=4,kv_heads=2,head_dim=64,kv_lens=9/5,out_dtype=fp8"}) {
    EXPECT_EQ(failure_of(sizes, ",pow2=1", ",pow2=1"), "") << sizes;
    EXPECT_NE(failure_of(sizes, ",pow2=1", ""), "") << sizes;
    EXPECT_NE(failure_of(sizes, "", ",pow2=1"), "") << sizes;
  }
}

TEST(GranularityChecks, FailForBlocksOfAnotherSize) {
  EXPECT_THAT(failure_of("quantize:m=9,k=100", ",block=96", ",block=50"), HasSubstr("of scales"));
}

TEST(GranularityChecks, FailForAnotherGivenScale) {
  Runtime runtime("cpu");
  for (const auto& [line, operand] :
       {std::pair<const char*, int>{"quantize:m=3,k=300,granularity=static", quantize::kGivenScale},
        {"rmsnorm:tokens=3,hidden=300,out_dtype=fp8,granularity=static", rmsnorm::kGivenScale}}) {
    const Problem problem = parse_problem(line);
    const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
    TestCase spoiled = inputs;
    spoiled[operand].set(1.05 * inputs[operand].get(0), 0);
    const TestCase outputs = run_case(prepare(runtime, problem), spoiled).outputs;
    EXPECT_NE(op_of(problem).verify(problem, inputs, outputs, Coverage::every_row).failure, "") << line;
  }
}

}  // namespace
}  // namespace tilewright::test
