#include "support/subprocess.h"

#include <gmock/gmock.h>
#include <poll.h>

#include <csignal>
#include <thread>

#include "support/file_descriptor.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using ::testing::HasSubstr;

Subprocess::Options shell(const std::string& script) { return {.command = {"/bin/sh", "-c", script}}; }

std::string output_of(Subprocess::Options options) {
  const FileDescriptor output = FileDescriptor::in_memory();
  options.files = {Subprocess::kInherited, output.get()};
  EXPECT_EQ(Subprocess(options).wait().text, "exited with status 0");
  return output.contents();
}

bool all_writers_end(const FileDescriptor& reader) {
  constexpr int kTimeoutMs = 30000;
  pollfd hung_up{.fd = reader.get()};
  return poll(&hung_up, 1, kTimeoutMs) == 1;
}

TEST(Subprocess, SaysHowItEnded) {
  EXPECT_FALSE(Subprocess(shell("exit 0")).wait().failed);
  EXPECT_TRUE(Subprocess(shell("exit 3")).wait().failed);
  EXPECT_EQ(Subprocess(shell("exit 3")).wait().text, "exited with status 3");
  EXPECT_EQ(Subprocess(shell("kill -KILL $$")).wait().text, "crashed (Killed)");
  EXPECT_EQ(Subprocess([] { return 4; }).wait().text, "exited with status 4");
}

TEST(Subprocess, NamesAProgramThatCannotStart) {
  EXPECT_EQ(test::error_of([] { Subprocess(Subprocess::Options{.command = {"/absent/program"}}).wait(); }),
            "cannot start /absent/program: No such file or directory");
  EXPECT_THAT(run_program("/bin/sh", {}, "/absent").failure, HasSubstr("No such file or directory"));
}

TEST(Subprocess, GetsItsNameEnvironmentFolderAndCoreLimit) {
  Subprocess::Options options = shell(R"sh(echo $0 "$ONLY" "$HOME" "$(pwd)" "$(ulimit -Hc)")sh");
  options.name = "renamed";
  options.environment = std::vector<std::string>{"ONLY=a b"};
  options.folder = "/";
  options.dump_core = false;
  EXPECT_EQ(output_of(options), "renamed a b  / 0\n");
}

TEST(Subprocess, TwoFilesCanSwapTheirNumbers) {
  const FileDescriptor first = FileDescriptor::in_memory(), second = FileDescriptor::in_memory();
  Subprocess::Options options = shell("echo a >>/proc/self/fd/" + std::to_string(first.get()) +
                                      "; echo b >>/proc/self/fd/" + std::to_string(second.get()));
  options.files.resize(second.get() + 1, Subprocess::kInherited);
  options.files[first.get()] = second.get();
  options.files[second.get()] = first.get();
  Subprocess(options).wait();
  EXPECT_EQ(first.contents() + second.contents(), "b\na\n");
}

TEST(Subprocess, InheritsTheSignalMaskUnlessToldNotTo) {
  std::thread([] {
    sigset_t hang_up;
    sigemptyset(&hang_up);
    sigaddset(&hang_up, SIGHUP);
    pthread_sigmask(SIG_SETMASK, &hang_up, nullptr);
    Subprocess::Options options{.command = {*find_program("grep"), "SigBlk", "/proc/self/status"}};
    // The second time shows that starting a child leaves this thread's mask as it was.
    for (int i = 0; i < 2; ++i) EXPECT_EQ(output_of(options), "SigBlk:\t0000000000000001\n");
    options.unblock_signals = true;
    EXPECT_EQ(output_of(options), "SigBlk:\t0000000000000000\n");
  }).join();
}

TEST(Subprocess, ItsGroupEndsWithTheScope) {
  for (const auto group : {Subprocess::Group::own, Subprocess::Group::own_session}) {
    auto [reader, writer] = FileDescriptor::pipe();
    Subprocess::Options options = shell("sleep 60 & echo started; wait");
    options.files = {Subprocess::kInherited, writer.get()};
    options.group = group;
    {
      const Subprocess child(options);
      writer = FileDescriptor();
      std::string said;
      ASSERT_TRUE(reader.read_some(said));
    }
    EXPECT_TRUE(all_writers_end(reader));
  }
}

TEST(Subprocess, DiesWithItsParent) {
  Subprocess::Options options = shell("exec sleep 60");
  options.parent_death_signal = SIGKILL;
  auto ends = FileDescriptor::pipe();
  options.files = {Subprocess::kInherited, ends.second.get()};
  Subprocess parent([&] {
    const Subprocess child(options);
    return std::raise(SIGKILL);
  });
  ends.second = FileDescriptor();
  EXPECT_EQ(parent.wait().text, "crashed (Killed)");
  EXPECT_TRUE(all_writers_end(ends.first));
}

TEST(Subprocess, RunsInAProgramThatIgnoresSigchld) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  const ProgramResult result = run_program("/bin/sh", {"-c", "echo out; echo error >&2"}, "/");
  std::signal(SIGCHLD, before);
  EXPECT_EQ(result.failure, "");
  EXPECT_EQ(result.output, "out\nerror\n");
}

}  // namespace
}  // namespace tilewright
