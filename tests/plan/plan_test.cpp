#include <gmock/gmock.h>

#include <functional>

#include "backends/open_device.h"
#include "ops/attention/operands.h"
#include "ops/gemm/operands.h"
#include "tests/ops/host_call.h"
#include "tests/ops/on_device.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using test::error_of;
using test::HostCall;
using testing::HasSubstr;

TestCase inputs_of(const Plan& plan) { return op_of(plan.problem()).make_case(plan.problem(), Target{}, 0); }

TEST(Plan, RefusesAWrongTensorByNameAndWritesNothing) {
  using namespace gemm;
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("gemm:m=4,n=32,k=64,dtype=bf16"));
  const TestCase inputs = inputs_of(plan);
  const std::pair<std::function<void(HostCall&)>, const char*> mistakes[] = {
      {[](HostCall& h) { h.call.operands[kB] = nullptr; }, "b is missing"},
      {[](HostCall& h) { h.call.operands[kAScales] = &h.views[kA]; }, "a_scales was given, but this problem has no"},
      {[](HostCall& h) { h.views[kA].dtype = DType::fp16; }, "a is fp16 but the problem needs bf16"},
      {[](HostCall& h) { h.views[kA].rank = 3; }, "a has 3 dimensions but needs 2"},
      {[](HostCall& h) { h.views[kB].shape[1] = 56; }, "b has 56 columns but the problem has 64"},
      {[](HostCall& h) { h.views[kOut].shape[0] = 3; }, "out has 3 rows but needs 4, since a has 4 rows"},
      {[](HostCall& h) { h.views[kA].shape[0] = 5; }, "a has 5 rows but the plan allows at most 4"},
      {[](HostCall& h) { h.views[kA].shape[0] = -1; }, "a has -1 rows but needs at least 0"},
      {[](HostCall& h) { h.views[kA].data = nullptr; }, "a has a null pointer"},
      {[](HostCall& h) { h.views[kB].data = h.views[kB].address(0, 1); }, "address of b is not a multiple of 16"},
      {[](HostCall& h) { h.views[kB].strides[0] = 65; }, "the rows of b are 130 bytes apart"},
      {[](HostCall& h) { h.views[kB].strides[1] = 2; }, "the columns of b have a stride of 2 but need 1"},
      {[](HostCall& h) { h.views[kOut].strides[0] = 0; }, "the rows of out have a stride of 0"},
  };
  for (const auto& [spoil, cause] : mistakes) {
    HostCall host(plan, inputs);
    spoil(host);
    const std::string message = error_of([&] { plan.launch(host.call); });
    EXPECT_THAT(message, HasSubstr(cause));
    EXPECT_THAT(message, HasSubstr("problem: gemm:m=4,n=32,k=64,dtype=bf16"));
    EXPECT_TRUE(test::same_bits(host.own(kOut), inputs[kOut]));
  }
}

TEST(Plan, RefusesACacheWithMoreSlotsThanAListCanName) {
  using namespace attention;
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("decode:heads=2,kv_heads=1,head_dim=16,index=slots,kv_lens=20"));
  HostCall host(plan, inputs_of(plan));
  host.views[kK].shape[0] = host.views[kV].shape[0] = (1 << 27) + 1;
  EXPECT_THAT(error_of([&] { plan.launch(host.call); }),
              HasSubstr("k has 134217729 pages but the plan allows at most 134217728"));
}

TEST(Plan, ServesEverySizeWithinItsBoundsFromOneWorkspace) {
  for (const char* line : {"decode:heads=5,kv_heads=1,head_dim=32,q_len=3,kv_lens=600/3/0/90/17",
                           "attention:heads=5,kv_heads=1,head_dim=32,q_lens=1/0/9/1,kv_lens=1100/3/9/0",
                           "grouped_gemm:rows=4/0/9,n=40,k=160", "grouped_gemm:rows=4/0/9,n=40,k=160,layout=masked",
                           "moe:tokens=13,experts=8,top_k=2,hidden=64,inter=48"}) {
    for (const char* device : {"cpu", "emu:sm_89"}) {
      Runtime runtime(device);
      const Plan plan = prepare(runtime, parse_problem(line));
      const Op& op = op_of(plan.problem());
      for (int64_t size = 3; size < plan.signature().bounds[0]; size += 3) {
        const Problem smaller = op.resized(plan.problem(), size);
        EXPECT_EQ(check_case(plan, smaller, op.make_case(smaller, Target{}, size)).failure, "") << smaller.line();
      }
    }
  }
}

TEST(Plan, ACapturedLaunchReplaysWithOtherLengthsAfterOtherPlansWereMade) {
  Runtime runtime("emu:sm_89");
  const Plan plan = prepare(runtime, parse_problem("decode:heads=5,kv_heads=1,head_dim=32,kv_lens=3x600"));
  TestCase inputs = inputs_of(plan);
  HostCall host(plan, inputs);
  const auto graph = runtime.device().capture(nullptr, [&] { plan.launch(host.call); });
  prepare(runtime, parse_problem("decode:heads=10,kv_heads=2,head_dim=32,kv_lens=9"));

  for (const std::array<int, 3> lengths : {std::array{600, 1, 0}, {0, 257, 599}}) {
    for (int i = 0; i < 3; ++i)
      inputs[attention::kKvLens].set(host.views[attention::kKvLens].as<int>()[i] = lengths[i], i);
    graph->replay(nullptr);
    EXPECT_EQ(op_of(plan.problem()).verify(plan.problem(), inputs, host.state(), {}).failure, "");
  }
}

}  // namespace
}  // namespace tilewright
