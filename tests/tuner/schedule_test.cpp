#include "tuner/schedule.h"

#include <gtest/gtest.h>

#include "plan/registry.h"

namespace tilewright::tuner {
namespace {

TEST(Scheduling, ListsEachTunableBucketOnce) {
  std::vector<Demand> problems;
  for (const char* line : {"gemm:m=7,n=256,k=256", "gemm:m=8,n=256,k=256", "gemm:m=9,n=256,k=256",
                           "gemm:m=0,n=256,k=256", "gemm:m=64,n=256,k=256,deterministic=1", "gemm:m=7,n=4096,k=256"}) {
    problems.push_back({parse_problem(line)});
  }
  const std::vector<Task> tasks = list_tasks(problems, describe_gpu("sm_80"));
  ASSERT_EQ(tasks.size(), 3);
  EXPECT_EQ(tasks[0].problem.line(), "gemm:m=7,n=256,k=256");
  EXPECT_EQ(tasks[1].problem.line(), "gemm:m=9,n=256,k=256");
}

TEST(Scheduling, WeighsABucketByTheTimeThatATokenSpendsInIt) {
  const auto weight = [](const char* line, int64_t uses) {
    return list_tasks({{parse_problem(line), uses}}, describe_gpu("sm_80")).at(0).weight;
  };
  const double layer = weight("gemm:m=1,n=4096,k=4096", 1);
  EXPECT_NEAR(weight("gemm:m=1,n=4096,k=4096", 32) / layer, 32, 0.1);
  EXPECT_NEAR(weight("gemm:m=1,n=8192,k=4096", 1) / layer, 2, 0.1);
  EXPECT_NEAR(weight("gemm:m=4,n=4096,k=4096", 1) / layer, 0.25, 0.01);
}

class Budgeting : public ::testing::Test {
 protected:
  Schedule schedule_of(std::vector<Task> tasks, double budget_seconds, int devices = 1) {
    return {std::move(tasks), budget_seconds, devices, [this] { return now; }};
  }

  Problem problem = parse_problem("gemm:m=1,n=1,k=1");
  SearchResult success{.config = Config{"any"}};
  double now = 100;
};

TEST_F(Budgeting, SharesByTheRootOfTheWeightAndPassesOnWhatIsLeftOver) {
  Schedule schedule = schedule_of({{problem, 36}, {problem, 9}, {problem, 1}}, 50);
  const Schedule::Turn first = schedule.next().value();
  EXPECT_DOUBLE_EQ(first.allowance.share_ends, 130);
  EXPECT_DOUBLE_EQ(first.allowance.budget_ends, 150 + kGraceSeconds);
  now = 110;
  schedule.finish(first, success);
  const Allowance second = schedule.next().value().allowance;
  EXPECT_DOUBLE_EQ(second.share_ends, 140);
  EXPECT_DOUBLE_EQ(second.budget_ends, 150);
  now = 150;
  EXPECT_FALSE(schedule.next());
}

TEST_F(Budgeting, SetsAsideWhatTheLighterTasksNeedForVerifying) {
  // At first, a cost of 1e9 is taken for a second of verifying, and half as much again for the inputs.
  Schedule schedule = schedule_of({{problem, 1e12}, {problem, 1, 20e9}}, 50);
  EXPECT_NEAR(schedule.next().value().allowance.share_ends, 120, 0.01);
}

TEST_F(Budgeting, TwoDevicesGiveEachTaskTwiceTheTime) {
  Schedule schedule = schedule_of(std::vector<Task>(4, {problem, 1}), 40, 2);
  EXPECT_DOUBLE_EQ(schedule.next().value().allowance.share_ends, 120);
}

TEST_F(Budgeting, ExpectsTheTasksLeftToTakeAsLongAsThoseBefore) {
  Schedule schedule = schedule_of(std::vector<Task>(4, {problem, 1}), 600);
  const Schedule::Turn first = schedule.next().value();
  EXPECT_DOUBLE_EQ(schedule.seconds_left(), 600);
  now = 110;
  schedule.finish(first, success);
  now = 114;
  EXPECT_DOUBLE_EQ(schedule.seconds_left(), 26);
}

TEST_F(Budgeting, PassesOverATaskThatCouldNotBeVerifiedInTime) {
  Schedule schedule = schedule_of({{problem, 3, 1e9}, {problem, 2, 2e9}, {problem, 1, 1e8}}, 20);
  const Schedule::Turn first = schedule.next().value();
  now = 110;
  schedule.finish(first, {.config = Config{"any"}, .verify_seconds = 8});
  EXPECT_EQ(schedule.next().value().task.weight, 1);
}

}  // namespace
}  // namespace tilewright::tuner
