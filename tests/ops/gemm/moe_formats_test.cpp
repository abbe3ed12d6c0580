// `moe` with 4-bit weights, and with FP8 whose scales are over whole rows or are powers of two.

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "ops/moe/operands.h"
#include "tests/ops/every_tier.h"
#include "tests/support/environment.h"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

// With one of these, all the lines share their GEMMs' binaries.
constexpr const char* kFp8Layer =
    "moe:experts=6,top_k=2,local_experts=3,first_expert=2,act=swiglu_oai,bias=1,router=given,";
constexpr const char* kByTensor = "tokens=21,hidden=208,inter=48,weights=fp8_tensor,activations=tensor";

using MoeFormats = OnEveryTier;
INSTANTIATE_TEST_SUITE_P(On, MoeFormats, OnEveryTier::devices(), OnDevice::name_of_device);

TEST_P(MoeFormats, Fp8MatchesTheReferenceAtEachGranularity) {
  for (const char* keys : {"tokens=21,hidden=208,inter=48,weights=fp8_channel", kByTensor,
                           "tokens=21,hidden=336,inter=272,weights=fp8_channel,activations=tensor,pow2=1",
                           "tokens=21,hidden=208,inter=48,weights=fp8_tensor,activations=static"}) {
    EXPECT_EQ(check_plan(plan_for(std::string(kFp8Layer) + keys)).failure, "") << keys;
  }
}

// gpt-oss's 2,880 is 90 groups of 32, and no multiple of 128.
TEST_P(MoeFormats, PackedWeightsMatchTheReference) {
  const Plan plan = plan_for(
      "moe:tokens=9,experts=6,top_k=4,local_experts=3,first_expert=1,hidden=288,inter=96,act=swiglu_oai,bias=1,weights="
      "mxfp4");
  EXPECT_EQ(check_plan(plan).failure, "");
}

TEST_P(MoeFormats, PassTheirSelfChecksAtOddSizes) {
  if (!long_mode() && runtime_.info().platform != Platform::cpu)
    GTEST_SKIP() << "compiles many kernels; runs in long mode";
  for (const char* keys : {"hidden=77,inter=35,weights=fp8_channel,pow2=1,act=gelu",
                           "hidden=200,inter=136,block=64,pow2=1", "hidden=96,inter=144,weights=int4,group=48,zeros=1",
                           "hidden=77,inter=35,weights=int4,group=0,dtype=fp16", "hidden=80,inter=48,weights=nvfp4"}) {
    const Problem problem = parse_problem(std::string("moe:tokens=7,experts=5,top_k=3,") + keys);
    const Plan plan = prepare(runtime_, problem, {.largest_bucket_only = true});
    for (const Candidate& candidate : plan.buckets().back().tried)
      EXPECT_FALSE(candidate.failed) << candidate.skip_reason;
    EXPECT_EQ(check_plan(plan).failure, "") << keys;
  }
}

// With another rank's token in the scale, every other value would round to zero.
TEST_P(MoeFormats, LeaveRowsThatAreNotInUseOutOfATensorsScale) {
  const Plan plan = plan_for(std::string(kFp8Layer) + kByTensor);
  TestCase inputs = inputs_of(plan);
  inputs[moe::kExpertIds].set(0, 5, 0);
  inputs[moe::kExpertIds].set(-1, 5, 1);
  const HostTensor expected = checked_outputs(plan, inputs)[moe::kOut];
  inputs[moe::kX].set(1e30, 5, 7);

  // Each pair of these bytes is a huge and finite bf16.
  std::vector<std::byte> garbage(plan.workspace_bytes(), std::byte{0x7e});
  const DeviceCase on_device(plan.device(), inputs, garbage.size(), nullptr);
  plan.device().copy_to_device(on_device.call().workspace, garbage.data(), garbage.size(), nullptr);
  plan.launch(on_device.call());
  EXPECT_TRUE(same_bits(on_device.download(inputs)[moe::kOut], expected));
}

TEST_P(MoeFormats, GiveATokenTheSameBitsAloneAsInABatch) {
  std::vector<std::string> formats{"weights=fp8_channel"};
  if (long_mode()) formats.insert(formats.end(), {"weights=fp8_tensor,activations=static", "weights=int4,group=32"});
  for (const std::string& format : formats) {
    const Plan plan = plan_for(std::string(kFp8Layer) + "tokens=5,hidden=224,inter=96,deterministic=1," + format);
    const TestCase inputs = inputs_of(plan);
    const HostTensor together = checked_outputs(plan, inputs)[moe::kOut];
    const DeviceCase on_device(plan.device(), inputs, plan.workspace_bytes(), nullptr);
    for (int token = 0; token < 5; ++token) {
      Call call = on_device.call();
      std::array<Tensor, kMaxOperands> rows;
      for (const int operand : {moe::kX, moe::kExpertIds, moe::kExpertWeights, moe::kOut}) {
        rows[operand] = call[operand].slice(0, token, 1);
        call.operands[operand] = &rows[operand];
      }
      plan.launch(call);
    }
    EXPECT_TRUE(same_bits(on_device.download(inputs)[moe::kOut], together)) << format;
  }
}

// The outputs of a problem with `run`, checked as those of one with `asked`.
Verdict verdict_of(const std::string& asked, const std::string& run, void (*spoil)(TestCase&) = nullptr) {
  const std::string sizes = "moe:tokens=16,experts=4,top_k=2,hidden=256,inter=256,";
  Runtime runtime("cpu");
  const Problem problem = parse_problem(sizes + asked);
  const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
  TestCase spoiled = inputs;
  if (spoil != nullptr) spoil(spoiled);
  const TestCase outputs = run_case(prepare(runtime, parse_problem(sizes + run)), spoiled).outputs;
  return op_of(problem).verify(problem, inputs, outputs, Coverage::every_row);
}

TEST(MoeFormatChecks, FailForAnotherGranularityOrWithoutPow2) {
  const std::string token = "weights=fp8_channel", tensor = token + ",activations=tensor";
  for (const std::string& keys : {std::string("block=128"), token, tensor}) {
    EXPECT_THAT(verdict_of(keys + ",pow2=1", keys).failure, HasSubstr("out is off")) << keys;
    // Quantising only one of the two inputs in another way would give 3.7e-2.
    EXPECT_LT(verdict_of(keys, keys).error, 1e-2) << keys;
    EXPECT_LT(verdict_of(keys + ",pow2=1", keys + ",pow2=1").error, 1e-2) << keys;
  }
  EXPECT_THAT(verdict_of(token, tensor).failure, HasSubstr("out is off"));
  EXPECT_THAT(verdict_of(tensor, token).failure, HasSubstr("out is off"));
}

// Twice the scale has the same steps, and differs only in what saturates.
TEST(MoeFormatChecks, FailIfStaticScalesDoNotSaturate) {
  const std::string keys = "weights=fp8_tensor,activations=static";
  EXPECT_LT(verdict_of(keys, keys).error, 1e-2);
  EXPECT_NE(verdict_of(keys, keys, [](TestCase& c) { c[moe::kXScale].set(2 * c[moe::kXScale].get(0), 0); }).failure,
            "");
  EXPECT_NE(
      verdict_of(keys, keys, [](TestCase& c) { c[moe::kDownInputScale].set(2 * c[moe::kDownInputScale].get(0), 0); })
          .failure,
      "");
}

TEST(MoeFormatProblems, RefuseADeterministicScaleOfTheWholeBatch) {
  EXPECT_THAT(error_of([] { parse_problem(std::string(kFp8Layer) + kByTensor + ",deterministic=1"); }),
              HasSubstr("deterministic=1 needs token or static"));
}

}  // namespace
}  // namespace tilewright::test
