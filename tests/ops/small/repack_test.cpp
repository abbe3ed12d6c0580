// The op's reference is pack_panel, so these show that every device writes the loader's bytes.

#include "tests/ops/on_device.h"

namespace tilewright::test {
namespace {

using Repack = OnDevice;
INSTANTIATE_TEST_SUITE_P(On, Repack, OnDevice::devices(), OnDevice::name_of_device);

TEST_P(Repack, WritesTheBytesOfPackPanelFromEveryLayout) {
  for (const char* line :
       {"repack:n=150,k=384,zeros=1", "repack:n=1,k=288,weights=mxfp4,experts=3", "repack:n=70,k=160,weights=nvfp4",
        "repack:n=17,k=144,weights=nvfp4,experts=2,align=1", "repack:n=33,k=131,group=0,zeros=1",
        "repack:n=131,k=144,group=48,zeros=1,layout=awq,experts=2", "repack:n=9,k=37,group=0,layout=awq",
        "repack:n=75,k=512,group=256,zeros=1,layout=gptq", "repack:n=20,k=37,group=0,zeros=1,layout=gptq,experts=1"}) {
    EXPECT_EQ(check_plan(prepare(runtime_, parse_problem(line))).failure, "") << line;
  }
}

TEST(RepackOnCpu, WritesThemForRandomProblems) {
  Runtime runtime("cpu");
  Random random(1);
  for (int i = 0; i < 200; ++i) {
    const int64_t group = 16 * random.below(9);
    const std::string line =
        fmt::format("repack:n={},k={},group={},zeros={},experts={},layout={}", 1 + random.below(300),
                    group == 0 ? 1 + random.below(300) : group * (1 + random.below(4)), group, random.below(2),
                    random.below(3), std::array{"rows", "awq", "gptq", "gptq_v2"}[random.below(4)]);
    EXPECT_EQ(check_plan(prepare(runtime, parse_problem(line))).failure, "") << line;
  }
}

TEST(RepackOnCpu, FailsItsCheckWithTheOtherConventionForZeroPoints) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem("repack:n=16,k=128,zeros=1,layout=gptq");
  const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 1);
  const Outcome outcome = run_case(prepare(runtime, problem.with("layout", std::string("gptq_v2"))), inputs);
  EXPECT_FALSE(op_of(problem).verify(problem, inputs, outcome.outputs, Coverage::every_row).ok());
}

}  // namespace
}  // namespace tilewright::test
