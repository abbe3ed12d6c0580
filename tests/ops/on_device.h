#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright::test {

// A test that runs on the simd tier, and on the portable tier with both wave sizes and both FP8 formats.
class OnDevice : public testing::TestWithParam<const char*> {
 public:
  static auto devices() { return testing::Values("cpu", "emu:sm_80", "emu:gfx942"); }
  static std::string name_of_device(const testing::TestParamInfo<const char*>& info) {
    std::string name = info.param;
    std::ranges::replace(name, ':', '_');
    return name;
  }

 protected:
  Plan plan_for(std::string_view line) { return prepare(runtime_, parse_problem(line), {.self_check = false}); }

  static TestCase inputs_of(const Plan& plan) {
    return op_of(plan.problem()).make_case(plan.problem(), plan.device().info().target, 1);
  }

  // Also expects the outputs to match the reference.
  static TestCase checked_outputs(const Plan& plan, const TestCase& inputs) {
    Outcome outcome = run_case(plan, inputs);
    outcome.verdict &= op_of(plan.problem()).verify(plan.problem(), inputs, outcome.outputs, Coverage::every_row);
    EXPECT_EQ(outcome.verdict.failure, "") << plan.problem().line();
    return outcome.outputs;
  }

  Runtime runtime_{GetParam()};
};

inline bool same_bits(const HostTensor& a, const HostTensor& b) { return a.storage() == b.storage(); }

}  // namespace tilewright::test
