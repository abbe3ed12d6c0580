#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "ops/small/softcap/operands.h"
#include "tests/ops/on_device.h"

namespace tilewright::test {
namespace {

using Softcap = OnDevice;
INSTANTIATE_TEST_SUITE_P(On, Softcap, OnDevice::devices(), OnDevice::name_of_device);

constexpr const char* kOddRows = "softcap:rows=2,vocab=7";

TEST_P(Softcap, MatchesTheReferenceAtAnyAlignment) {
  for (const char* line : {"softcap:rows=3,vocab=2600", "softcap:rows=3,vocab=2601,dtype=bf16", kOddRows}) {
    EXPECT_EQ(check_plan(plan_for(line)).failure, "") << line;
  }
}

// The engine finds an overflow by the NaN that it leaves in the logits.
TEST_P(Softcap, CapsInfinitiesAndKeepsNan) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Plan plan = plan_for(kOddRows);
  TestCase inputs = inputs_of(plan);
  inputs.scalars[softcap::kCap] = 2;
  int column = 0;
  for (const double logit : {kInfinity, -kInfinity, 3e38, std::nan(""), 0.0, 2.0, -0.01}) {
    inputs[softcap::kLogits].set(logit, 1, column++);
  }
  const auto near = [](double value) { return testing::DoubleNear(value, 1e-6); };
  EXPECT_THAT(run_case(plan, inputs).outputs[softcap::kLogits].row(1),
              testing::ElementsAre(near(2), near(-2), near(2), testing::IsNan(), 0, near(1.5231883), near(-0.0099999)));
}

TEST_P(Softcap, ChangesNothingWithACapOfZero) {
  const Plan plan = plan_for(kOddRows);
  TestCase inputs = inputs_of(plan);
  inputs.scalars[softcap::kCap] = 0;
  EXPECT_EQ(run_case(plan, inputs).outputs[softcap::kLogits].row(0), inputs[softcap::kLogits].row(0));
}

}  // namespace
}  // namespace tilewright::test
