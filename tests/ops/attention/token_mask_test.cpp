#include <gmock/gmock.h>

#include "ops/attention/operands.h"
#include "tests/ops/every_tier.h"
#include "tests/support/environment.h"

namespace tilewright::attention {
namespace {

using testing::Each;
using testing::HasSubstr;

class TokenMask : public test::OnEveryTier {
 protected:
  Plan plan(std::string_view op, std::string_view rest) {
    return plan_for(fmt::format("{}:heads=3,kv_heads=1,head_dim=32,mask=1,{}", op, rest));
  }
};
INSTANTIATE_TEST_SUITE_P(, TokenMask, TokenMask::devices(), TokenMask::name_of_device);

TEST_P(TokenMask, BothLayoutsMatchTheReference) {
  for (const char* layout : {"ragged_mask=0", "ragged_mask=1,causal=0"}) {
    const Plan batch = plan("attention", fmt::format("{},lse=1,q_lens=70/1/0/5,kv_lens=200/30/4/5", layout));
    EXPECT_EQ(check_plan(batch).failure, "") << layout;
    EXPECT_EQ(check_plan(plan("decode", fmt::format("{},q_len=5,kv_lens=770/0/5", layout))).failure, "") << layout;
  }
}

TEST_P(TokenMask, ADraftSeesItsParentAndNotItsSibling) {
  const Plan tree = plan("decode", "q_len=5,kv_lens=5");
  TestCase inputs = inputs_of(tree);
  const int64_t page = inputs[kBlockTable].integer(0, 0);
  inputs[kQ].fill([] { return 0; });
  inputs[kMask].fill([] { return 0; });
  for (int token = 0; token < 5; ++token) inputs[kV].set(1 << token, page, token, 0, 0);
  for (const int ancestor : {0, 2}) inputs[kMask].set(1, 2, ancestor);
  const TestCase outputs = checked_outputs(tree, inputs);
  EXPECT_EQ(outputs[kOut].get(2, 0, 0), (1 + 4) / 2.0);
  EXPECT_THAT(outputs[kOut].row(3, 0), Each(0));
}

TEST_P(TokenMask, RefusesAMatrixWithTooFewColumns) {
  const Plan ragged = plan("decode", "ragged_mask=1,q_len=5,kv_lens=9");
  TestCase inputs = inputs_of(ragged);
  inputs[kMaskStarts].set(20, 1);
  EXPECT_THAT(test::error_of([&] { run_case(ragged, inputs); }),
              HasSubstr("mask_starts gives sequence 0 20 entries; expected 5 rows of at least 5"));
}

}  // namespace
}  // namespace tilewright::attention
