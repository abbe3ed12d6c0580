#include "jit/child_processes.h"

#include <gmock/gmock.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "support/error.h"

namespace tilewright {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> outcomes(size_t count, int at_once, const std::function<std::string(size_t)>& task) {
  std::vector<std::string> seen;
  run_in_children(count, at_once, task, [&](size_t index, const ChildResult& result) {
    EXPECT_EQ(index, seen.size());
    seen.push_back((result.ok ? "" : "failed: ") + result.text);
  });
  return seen;
}

TEST(ChildProcesses, RunAtOnceAndFinishInOrder) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const auto first_waits_for_last = [&](size_t index) -> std::string {
    constexpr int kPatienceMs = 60000;
    pollfd wait{.fd = ends[0], .events = POLLIN, .revents = 0};
    if (index == 0) return poll(&wait, 1, kPatienceMs) == 1 ? "heard" : "alone";
    return index == 2 && write(ends[1], "!", 1) == 1 ? "spoke" : "idle";
  };
  EXPECT_THAT(outcomes(3, 2, first_waits_for_last), ElementsAre("heard", "idle", "spoke"));
  for (const int end : ends) close(end);
}

TEST(ChildProcesses, ADeathOrAnErrorCostsOneTask) {
  const auto task = [](size_t index) -> std::string {
    if (index == 0) std::raise(SIGKILL);
    if (index == 1) fail(ErrorKind::compile, "no such intrinsic");
    if (index == 2) _exit(0);
    return "fine";
  };
  EXPECT_THAT(outcomes(4, 2, task), ElementsAre("failed: its process crashed (Killed)", "failed: no such intrinsic",
                                                "failed: its process ended without a result", "fine"));
}

TEST(ChildProcesses, AResultMayBeLargerThanAPipe) {
  std::string large(1 << 20, '\0');
  large.back() = 'x';
  EXPECT_TRUE(outcomes(2, 2, [&](size_t) { return large; }) == std::vector(2, large));
}

}  // namespace
}  // namespace tilewright
