#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "tests/support/environment.h"

// What the tests of the simd kernels share.
namespace tilewright::test {

// The cpu device, with a given number of threads whatever the machine has.
class Cpu {
 public:
  explicit Cpu(int threads = 2) : threads_("OMP_NUM_THREADS", std::to_string(threads)) {}

  // One bucket and no self-check: the caller's own check is the stronger one.
  Plan plan(std::string_view line, std::optional<Config> config = {}) {
    return prepare(runtime_, parse_problem(line),
                   {.config = std::move(config), .largest_bucket_only = true, .self_check = false});
  }

  TestCase inputs(std::string_view line) const {
    const Problem problem = parse_problem(line);
    return op_of(problem).make_case(problem, runtime_.info().target, 0);
  }

  TestCase run(std::string_view line, const TestCase& inputs, std::optional<Config> config = {}) {
    Outcome outcome = run_case(plan(line, std::move(config)), inputs);
    EXPECT_EQ(outcome.verdict.failure, "") << line;
    return std::move(outcome.outputs);
  }

  void expect_correct(const std::string& line) { EXPECT_EQ(check_plan(plan(line)).failure, "") << line; }

  void expect_correct(const std::string& line, const Config& config) {
    EXPECT_EQ(check_plan(plan(line, config)).failure, "") << line << " with " << config.text();
  }

  // Changes one parameter at a time.
  void expect_correct_with_each_value(const std::string& line) {
    const Problem problem = parse_problem(line);
    const Kernel& kernel = **std::ranges::find(op_of(problem).kernels(), Tier::simd, &Kernel::tier);
    const TestCase inputs = this->inputs(line);
    for (const ParameterSpec& parameter : kernel.parameters()) {
      for (const int64_t value : parameter.values) {
        Config config{std::string(kernel.name()), kernel.default_params(problem, runtime_.info())};
        config.params[std::string(parameter.name)] = value;
        if (kernel.why_unsupported(problem, config.params, runtime_.info())) continue;
        EXPECT_EQ(check_case(plan(line, config), problem, inputs).failure, "") << line << " with " << config.text();
      }
    }
  }

  Runtime& runtime() { return runtime_; }

 private:
  ScopedVariable threads_;
  Runtime runtime_{"cpu"};
};

}  // namespace tilewright::test
