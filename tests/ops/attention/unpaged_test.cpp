#include <gmock/gmock.h>

#include "ops/attention/operands.h"
#include "tests/ops/every_tier.h"
#include "tests/ops/host_call.h"
#include "tests/support/environment.h"

namespace tilewright::attention {
namespace {

using testing::HasSubstr;

class Unpaged : public test::OnEveryTier {
 protected:
  Plan plan(std::string_view op, std::string_view rest) {
    return plan_for(fmt::format("{}:heads=4,kv_heads=2,head_dim=32,{}", op, rest));
  }
};
INSTANTIATE_TEST_SUITE_P(, Unpaged, Unpaged::devices(), Unpaged::name_of_device);

TEST_P(Unpaged, PackedKeysMatchTheReference) {
  EXPECT_EQ(check_plan(plan("attention", "index=packed,lse=1,q_lens=40/1/3/2,kv_lens=333/700/3/0")).failure, "");
  EXPECT_EQ(check_plan(plan("decode", "index=packed,window=400,kv_lens=7/900/0")).failure, "");
}

TEST_P(Unpaged, BatchedKeysMatchTheReference) {
  EXPECT_EQ(check_plan(plan("attention", "index=batched,q_lens=40/1/2,kv_lens=333/700/0")).failure, "");
  EXPECT_EQ(check_plan(plan("decode", "index=batched,q_len=2,kv_lens=7/900/0")).failure, "");
}

TEST_P(Unpaged, DenseKeysNeedNoLengths) {
  for (const char* lengths : {"q_lens=2x37,kv_lens=2x300", "q_lens=3x1,kv_lens=3x600"}) {
    EXPECT_EQ(check_plan(plan("attention", fmt::format("index=dense,{}", lengths))).failure, "") << lengths;
  }
}

TEST_P(Unpaged, NewKeysFollowThoseOfTheCache) {
  for (const char* masks : {"window=0", "window=30"}) {
    const std::string line = fmt::format("index=slots,new_keys=1,{},q_lens=70/1/0/9,kv_lens=200/700/5/9", masks);
    EXPECT_EQ(check_plan(plan("attention", line)).failure, "") << masks;
  }
  const char* tree = "index=slots,index_dtype=int64,new_keys=1,v_in_k=1,mask=1,causal=0,q_lens=3x4,kv_lens=900/4/30";
  EXPECT_EQ(check_plan(plan("attention", tree)).failure, "");
}

TEST_P(Unpaged, ReachesSequencesBeyondFourBillionElements) {
  const Plan dense = plan("attention", "index=dense,q_lens=2x3,kv_lens=2x300");
  test::HostCall host(dense, inputs_of(dense));
  for (const int operand : {kK, kV}) host.spread(operand);
  dense.launch(host.call);
  EXPECT_EQ(host.failure(), "");
}

TEST_P(Unpaged, RefusesAStartPastTheLastKey) {
  const Plan packed = plan("attention", "index=packed,lse=1,q_lens=2/2,kv_lens=9/5");
  TestCase inputs = inputs_of(packed);
  inputs[kKvStarts].set(15, 2);
  EXPECT_THAT(test::error_of([&] { run_case(packed, inputs); }), HasSubstr("kv_starts"));
}

TEST(DenseProblem, RefusesUnequalLengths) {
  const char* line = "attention:heads=1,kv_heads=1,head_dim=8,index=dense,q_lens=2/3,kv_lens=2x9";
  EXPECT_THAT(test::error_of([&] { parse_problem(line); }), HasSubstr("all of q_lens must be equal"));
}

}  // namespace
}  // namespace tilewright::attention
