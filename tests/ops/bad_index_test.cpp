// An index or a length out of range is refused by `cpu` and `emu`, and reported by a GPU's kernels.

#include <gmock/gmock.h>

#include <optional>
#include <utility>

#include "ops/attention/operands.h"
#include "ops/delta_rule/operands.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/indexer/operands.h"
#include "ops/moe/operands.h"
#include "ops/small/causal_conv/operands.h"
#include "ops/small/embedding/operands.h"
#include "ops/small/indexer_inputs/operands.h"
#include "ops/small/rope/operands.h"
#include "ops/small/sample/operands.h"
#include "ops/small/scale_add/operands.h"
#include "plan/bad_index_report.h"
#include "tests/ops/every_tier.h"
#include "tests/ops/host_call.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using test::HostCall;
using test::ScopedVariable;
using testing::HasSubstr;

struct Entry {
  int operand;
  std::array<int, 2> place;
  int64_t value;
  const char* refusal = nullptr;  // null if the value is an engine's padding
  bool has_reference = true;      // whether the reference says what a kernel makes of it
};

void set(TestCase& inputs, const Entry& entry) {
  inputs[entry.operand].set(static_cast<double>(entry.value), entry.place[0], entry.place[1]);
}

void expect_refusal(const Plan& plan, const TestCase& inputs, const Entry& entry) {
  HostCall host(plan, inputs);
  if (entry.refusal == nullptr) return plan.launch(host.call);
  EXPECT_THAT(error_of([&] { plan.launch(host.call); }), HasSubstr(entry.refusal));
  EXPECT_TRUE(std::ranges::equal(host.state().operands, inputs.operands, test::same_bits));
}

// The emulator faults on any access outside the tensors.
void expect_report(const Plan& plan, const TestCase& inputs, const Entry& entry) {
  const BadIndexReport report(plan.device());
  HostCall host(plan, inputs);
  host.call.bad_indices = report.counts();
  plan.launch(host.call);
  EXPECT_EQ(entry.has_reference ? host.failure() : "", "");
  if (entry.refusal != nullptr) {
    const std::string message = error_of([&] { plan.launch(host.call); });
    EXPECT_THAT(message, HasSubstr("an earlier launch"));
    EXPECT_THAT(message, HasSubstr(plan.signature().operands[entry.operand].name));
  }
  EXPECT_NO_THROW(raise_bad_indices(*report.counts(), plan.device()));
}

template <class Base>
class BadIndices : public Base {
 protected:
  void expect_each_is_noticed(const std::string& line, std::initializer_list<Entry> entries) {
    const auto plan_with = [&](const std::optional<std::string>& mode) {
      const ScopedVariable variable("TILEWRIGHT_VALIDATE", mode);
      return this->plan_for(line);
    };
    const Plan by_default = plan_with(std::nullopt), on_copies = plan_with("1"), by_kernels = plan_with("0");
    const bool on_cpu = this->runtime_.info().platform == Platform::cpu;
    for (const Entry& entry : entries) {
      SCOPED_TRACE(
          fmt::format("{} in {} of {}", entry.value, by_default.signature().operands[entry.operand].name, line));
      TestCase inputs = this->inputs_of(by_default);
      set(inputs, entry);
      expect_refusal(by_default, inputs, entry);
      expect_refusal(on_copies, inputs, entry);
      (on_cpu ? expect_refusal : expect_report)(by_kernels, inputs, entry);
    }
  }
};

using BadIndex = BadIndices<test::OnEveryTier>;
using BadIndexInSmallOp = BadIndices<test::OnDevice>;
INSTANTIATE_TEST_SUITE_P(, BadIndex, BadIndex::devices(), BadIndex::name_of_device);
INSTANTIATE_TEST_SUITE_P(, BadIndexInSmallOp, BadIndexInSmallOp::devices(), BadIndexInSmallOp::name_of_device);

TEST_P(BadIndex, OfDecodeIsNoticed) {
  using namespace attention;
  // On the hopper tier, whole tiles come by TMA and the last one is gathered.
  expect_each_is_noticed("decode:heads=5,kv_heads=1,head_dim=32,kv_lens=300/20",
                         {{kBlockTable, {0, 1}, -1, "block_table[0][1] is -1; expected 0 to 21"},
                          {kBlockTable, {0, 18}, 22, "block_table[0][18] is 22"},
                          {kBlockTable, {1, 0}, INT32_MAX, "block_table[1][0] is 2147483647"},
                          {kBlockTable, {1, 2}, -1},
                          {kKvLens, {0}, INT32_MAX, "kv_lens[0] is 2147483647; expected 0 to 304", false},
                          {kKvLens, {1}, -5, "kv_lens[1] is -5"},
                          {kKvLens, {1}, 0}});
  expect_each_is_noticed("decode:heads=5,kv_heads=1,head_dim=32,window=40,kv_lens=300",
                         {{kBlockTable, {0, 15}, -1}, {kBlockTable, {0, 16}, -1, "block_table[0][16] is -1"}});
}

TEST_P(BadIndex, InAListOfSlotsIsNoticed) {
  using namespace attention;
  expect_each_is_noticed("decode:heads=5,kv_heads=1,head_dim=32,index=slots,index_dtype=int64,kv_lens=20/40",
                         {{kSlots, {31}, -1, "slots[31] is -1; expected 0 to 95"},
                          {kSlots, {0}, int64_t{1} << 32, "slots[0] is 4294967296"},
                          {kKvStarts, {2}, 61, "kv_starts[2] is 61; expected 20 to 60"},
                          {kKvStarts, {2}, 19, "kv_starts[2] is 19"}});
}

TEST_P(BadIndex, OfAttentionIsNoticed) {
  using namespace attention;
  expect_each_is_noticed("attention:heads=5,kv_heads=1,head_dim=32,q_lens=5/5/5,kv_lens=20/20/20",
                         {{kQStarts, {0}, INT32_MIN, "q_starts[0] is -2147483648; expected 0 to 15", false},
                          {kQStarts, {3}, INT32_MAX, "q_starts[3] is 2147483647; expected 10 to 15", false},
                          {kQStarts, {3}, 2, "q_starts[3] is 2", false},
                          {kQStarts, {3}, 10},
                          {kBlockTable, {2, 1}, 7, "block_table[2][1] is 7; expected 0 to 6"},
                          {kKvLens, {1}, 4, "sequence 1 has 5 queries but only 4 keys", false},
                          {kKvLens, {1}, 1, nullptr, false}});
  // As in cross-attention.
  expect_each_is_noticed("attention:heads=5,kv_heads=1,head_dim=32,causal=0,q_lens=5/5/5,kv_lens=20/20/20",
                         {{kKvLens, {1}, 4}});
}

TEST_P(BadIndex, InAListOfKeysIsNoticed) {
  using namespace attention;
  expect_each_is_noticed("decode:heads=5,kv_heads=1,head_dim=32,top=40,kv_lens=300/0/20",
                         {{kIndices, {0, 39}, 300, "indices[0][39] is 300; expected -1 to 299"},
                          {kIndices, {0, 0}, -2, "indices[0][0] is -2"},
                          {kIndices, {2, 5}, INT32_MIN, "indices[2][5]"},
                          {kIndices, {2, 33}, INT32_MAX, "indices[2][33] is 2147483647; expected -1 to 19"},
                          {kIndices, {0, 7}, -1},
                          {kIndices, {1, 7}, INT32_MAX},
                          {kBlockTable, {2, 1}, 22, "block_table[2][1] is 22"}});
}

TEST_P(BadIndex, OfAnExpertIsNoticed) {
  using namespace grouped_gemm;
  expect_each_is_noticed("grouped_gemm:rows=20/20/20,n=40,k=160",
                         {{kRowExperts, {7}, 3, "row_experts[7] is 3; expected -1 to 2"},
                          {kRowExperts, {7}, INT32_MIN, "row_experts[7]"},
                          {kRowExperts, {7}, -1}});
  expect_each_is_noticed("grouped_gemm:rows=3/3/0,n=40,k=160,layout=masked,max_rows=20",
                         {{kRowCounts, {0}, INT32_MAX, "row_counts[0] is 2147483647; expected 0 to 20"},
                          {kRowCounts, {2}, -4, "row_counts[2] is -4"},
                          {kRowCounts, {1}, 0}});
  expect_each_is_noticed(
      "moe:experts=8,top_k=2,hidden=64,inter=48,tokens=3,router=given,local_experts=2,first_expert=4",
      {{moe::kExpertIds, {2, 1}, 8, "expert_ids[2][1] is 8; expected -1 to 7"},
       {moe::kExpertIds, {0, 0}, INT32_MIN, "expert_ids[0][0]"},
       {moe::kExpertIds, {0, 0}, 7},
       {moe::kExpertIds, {0, 0}, -1}});
}

TEST_P(BadIndexInSmallOp, IsNoticed) {
  expect_each_is_noticed("rope:tokens=14,heads=9,kv_heads=3,head_dim=64,page=5",
                         {{rope::kPositions, {2}, 17, "positions[2] is 17; expected 0 to 16"},
                          {rope::kPositions, {13}, -1, "positions[13] is -1"},
                          {rope::kSlots, {1}, 20, "slots[1] is 20; expected -1 to 19"},
                          {rope::kSlots, {1}, INT32_MIN, "slots[1]"},
                          {rope::kSlots, {1}, -1}});
  expect_each_is_noticed("embedding:tokens=14,hidden=2600",
                         {{embedding::kIds, {4}, 17, "ids[4] is 17; expected 0 to 16"},
                          {embedding::kIds, {4}, -1, "ids[4] is -1"},
                          {embedding::kIds, {4}, 16}});
  expect_each_is_noticed("scale_add:tokens=5,hidden=2600,scale=table",
                         {{scale_add::kScaleIds, {1}, 8, "scale_ids[1] is 8; expected 0 to 7"},
                          {scale_add::kScaleIds, {1}, -1, "scale_ids[1] is -1"},
                          {scale_add::kScaleIds, {1}, 0}});
  expect_each_is_noticed("sample:rows=3,vocab=64,penalties=1",
                         {{sample::kSlots, {1}, 3, "slots[1] is 3; expected -1 to 2"},
                          {sample::kSlots, {1}, INT32_MIN, "slots[1]"},
                          {sample::kSlots, {1}, -1}});
  expect_each_is_noticed("sample:rows=3,vocab=64,draw=0",
                         {{sample::kTokens, {2}, 64, "tokens[2] is 64; expected 0 to 63"},
                          {sample::kTokens, {2}, -1, "tokens[2] is -1"},
                          {sample::kTokens, {2}, 63}});
}

TEST_P(BadIndexInSmallOp, OfTheConvolutionIsNoticed) {
  using namespace causal_conv;
  // Nine sequences, of which the fourth is empty.
  expect_each_is_noticed("causal_conv:tokens=37,channels=1160",
                         {{kStateIn, {0}, 10, "state_in[0] is 10; expected -1 to 9"},
                          {kStateIn, {8}, INT32_MIN, "state_in[8]"},
                          {kStateOut, {1}, INT32_MAX, "state_out[1] is 2147483647"},
                          {kStateOut, {1}, -1},
                          {kStateIn, {3}, 99},
                          {kQStarts, {0}, INT32_MIN, "q_starts[0] is -2147483648; expected 0 to 37", false},
                          {kQStarts, {9}, INT32_MAX, "q_starts[9] is 2147483647; expected 14 to 37", false},
                          {kQStarts, {9}, 2, "q_starts[9] is 2", false}});
}

TEST_P(BadIndexInSmallOp, OfTheIndexerIsNoticed) {
  using namespace indexer;
  expect_each_is_noticed("indexer:heads=5,head_dim=32,page=16,top=9,q_lens=5/5/5,kv_lens=20/40/20",
                         {{kQStarts, {0}, INT32_MIN, "q_starts[0] is -2147483648; expected 0 to 15"},
                          {kQStarts, {3}, INT32_MAX, "q_starts[3] is 2147483647; expected 10 to 15"},
                          {kQStarts, {3}, 2, "q_starts[3] is 2"},
                          {kQStarts, {3}, 10},
                          {kBlockTable, {1, 2}, 8, "block_table[1][2] is 8; expected 0 to 7"},
                          {kBlockTable, {0, 0}, -1, "block_table[0][0] is -1"},
                          {kBlockTable, {0, 2}, -1},
                          {kKvLens, {1}, INT32_MAX, "kv_lens[1] is 2147483647; expected 0 to 48"},
                          {kKvLens, {1}, -5, "kv_lens[1] is -5"},
                          {kKvLens, {1}, 4, "sequence 1 has 5 queries but only 4 keys"},
                          {kKvLens, {1}, 0}});
  expect_each_is_noticed("indexer:heads=5,head_dim=32,page=16,top=0,q_lens=5/5/5,kv_lens=20/40/20",
                         {{kQStarts, {0}, INT32_MIN, "q_starts[0] is -2147483648; expected 0 to 15"},
                          {kQStarts, {3}, INT32_MAX, "q_starts[3] is 2147483647; expected 10 to 15"},
                          {kBlockTable, {0, 0}, -1, "block_table[0][0] is -1"},
                          {kKeyEnds, {0}, INT32_MIN}});
  expect_each_is_noticed("indexer:heads=5,head_dim=32,page=4,top=0,index=none,compact=1,q_lens=5,kv_lens=20",
                         {{kKeyStarts, {2}, -1, "key_starts[2] is -1; expected 0 to 24"},
                          {kKeyStarts, {2}, INT32_MAX, "key_starts[2] is 2147483647"},
                          {kKeyEnds, {2}, INT32_MAX, "key_ends[2] is 2147483647", false},
                          {kKeyEnds, {2}, -3}});
  expect_each_is_noticed("indexer_inputs:tokens=5,heads=6,head_dim=128,rotary_dim=64,page=3",
                         {{indexer_inputs::kPositions, {2}, 8, "positions[2] is 8; expected 0 to 7"},
                          {indexer_inputs::kPositions, {4}, -1, "positions[4] is -1"},
                          {indexer_inputs::kSlots, {1}, 9, "slots[1] is 9; expected -1 to 8"},
                          {indexer_inputs::kSlots, {1}, INT32_MIN, "slots[1]"},
                          {indexer_inputs::kSlots, {1}, -1}});
}

// It has no hopper tier.
TEST_P(BadIndexInSmallOp, OfTheDeltaRuleIsNoticed) {
  using namespace delta_rule;
  expect_each_is_noticed("delta_rule:k_heads=1,heads=1,head_dim=40,v_dim=24,q_lens=20/0/1",
                         {{kStateIn, {0}, 5, "state_in[0] is 5; expected -1 to 4"},
                          {kStateIn, {2}, INT32_MIN, "state_in[2]"},
                          {kStateOut, {0}, INT32_MAX, "state_out[0] is 2147483647"},
                          {kStateOut, {2}, -2, "state_out[2] is -2"},
                          {kStateOut, {2}, -1},
                          {kStateOut, {1}, 99},
                          {kQStarts, {0}, INT32_MIN, "q_starts[0] is -2147483648; expected 0 to 21"},
                          {kQStarts, {3}, INT32_MAX, "q_starts[3] is 2147483647; expected 20 to 21"},
                          {kQStarts, {3}, 2, "q_starts[3] is 2"}});
}

TEST(BadIndexInAGraph, IsRefusedByTheReplayThatHasIt) {
  Runtime runtime("emu:sm_80");
  const Plan plan = prepare(runtime, parse_problem("embedding:tokens=14,hidden=2600"));
  HostCall host(plan, op_of(plan.problem()).make_case(plan.problem(), Target{}, 0));
  int& id = host.views[embedding::kIds].as<int>()[0];
  const int good = std::exchange(id, 99);
  const auto graph = runtime.device().capture(nullptr, [&] { plan.launch(host.call); });
  EXPECT_THAT(error_of([&] { graph->replay(nullptr); }), HasSubstr("ids[0] is 99"));
  id = good;
  graph->replay(nullptr);
  EXPECT_EQ(host.failure(), "");
}

}  // namespace
}  // namespace tilewright
