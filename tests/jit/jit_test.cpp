#include "jit/jit.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include "support/error.h"
#include "support/files.h"
#include "support/log.h"
#include "support/shared_library.h"
#include "support/strings.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;
using test::error_of;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

KernelSource source_with(int tile) {
  return {.entry = "entry",
          .header = "templates/common/numeric.h",
          .class_name = "Kernel",
          .spec = Spec().integer("kTile", tile),
          .threads = 128};
}

DeviceInfo card(std::string_view arch, int driver_version = 0) {
  DeviceInfo device = describe_gpu(arch);
  device.driver_version = driver_version;
  return device;
}

// Its binaries are large, so that a reader would have time to see one half written.
class FakeCompiler : public Compiler {
 public:
  explicit FakeCompiler(std::string name, int min_driver = 0) : name_(std::move(name)), min_driver_(min_driver) {}

  std::string label() const override { return name_; }
  std::string identity() const override { return name_; }
  std::optional<std::string> why_unsuitable(const DeviceInfo& device) const override {
    ++questions;
    if (device.driver_version != 0 && device.driver_version < min_driver_) return name_ + " is too new";
    return std::nullopt;
  }
  Binary compile(const std::string& text, const Target&, const std::vector<std::string>& options) const override {
    ++compiles;
    while_compiling();
    return {.code = name_ + join(options, " ") + std::string(200000, '\0') + text,
            .registers = 40,
            .spill_bytes = 8,
            .min_driver = min_driver_};
  }

  mutable std::atomic<int> questions = 0;
  mutable std::atomic<int> compiles = 0;
  std::function<void()> while_compiling = [] {};

 private:
  std::string name_;
  int min_driver_;
};

pid_t start_process(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class Cache : public ::testing::Test {
 protected:
  Cache() {
    set_log_level(LogLevel::warning);
    set_log_sink([this](LogLevel, const std::string& message) { warnings_.push_back(message); });
  }
  ~Cache() override { set_log_sink({}); }

  Jit jit_with(const Compilers& compilers) const {
    return Jit(folder_, [compilers](Platform) {
      if (compilers.empty()) fail(ErrorKind::unsupported, "none is installed");
      return compilers;
    });
  }
  // As a new process would.
  Binary build_afresh(const Compilers& compilers, const DeviceInfo& device = card("sm_80")) const {
    return *jit_with(compilers).build(source_with(1), device);
  }
  std::vector<fs::path> files() const { return matching_paths(folder_, "binaries/*/*"); }

  test::TemporaryFolder root_;
  fs::path folder_ = root_.path() / "a [cache]";
  std::shared_ptr<FakeCompiler> compiler_ = std::make_shared<FakeCompiler>("Fake 1.0");
  std::vector<std::string> warnings_;
};

TEST_F(Cache, AWarmStartGivesTheSameBinaryWithoutWakingTheCompiler) {
  const Binary cold = build_afresh({compiler_});
  const Binary warm = build_afresh({compiler_});
  EXPECT_EQ(compiler_->compiles, 1);
  EXPECT_EQ(compiler_->questions, 1);
  EXPECT_FALSE(cold.from_cache);
  EXPECT_TRUE(warm.from_cache);
  EXPECT_TRUE(warm.code == cold.code);
  EXPECT_EQ(warm.hash, hash_text(cold.code));
  EXPECT_EQ(warm.compiler, "Fake 1.0");
  EXPECT_EQ(warm.registers, 40);
  EXPECT_EQ(warm.spill_bytes, 8);
  EXPECT_NEAR(warm.seconds, cold.seconds, 1e-6);
}

TEST_F(Cache, ThreadsThatWantOneBinaryCompileItOnce) {
  Jit jit = jit_with({compiler_});
  std::array<std::shared_ptr<const Binary>, 8> binaries;
  std::vector<std::thread> threads;
  threads.reserve(binaries.size());
  for (auto& binary : binaries) threads.emplace_back([&] { binary = jit.build(source_with(1), card("sm_80")); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(compiler_->compiles, 1);
  EXPECT_THAT(binaries, ::testing::Each(binaries[0]));
}

TEST_F(Cache, EightProcessesShareAColdCache) {
  constexpr int kSources = 10;
  const auto build_all = [&] {
    Jit jit = jit_with({compiler_});
    bool whole = true;
    for (int i = 0; i < kSources; ++i) {
      whole &=
          jit.build(source_with(i), card("sm_80"))->code.ends_with(translation_unit(source_with(i), card("sm_80")));
    }
    return whole && warnings_.empty();
  };
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) child = start_process(build_all);
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
  EXPECT_THAT(files(), SizeIs(kSources));
  EXPECT_TRUE(build_all());
  EXPECT_EQ(compiler_->compiles, 0);
}

TEST_F(Cache, ADamagedEntryIsCompiledAgainAndReplaced) {
  const Binary original = build_afresh({compiler_});
  const fs::path file = files().at(0);
  const std::string whole = read_file(file);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 20), whole.substr(0, whole.size() - 1), std::string(whole.size(), 0), flipped}) {
    write_file_atomically(file, damaged);
    const Binary rebuilt = build_afresh({compiler_});
    EXPECT_FALSE(rebuilt.from_cache);
    EXPECT_EQ(rebuilt.hash, original.hash);
    EXPECT_TRUE(build_afresh({compiler_}).from_cache);
  }
}

TEST_F(Cache, AProcessKilledWhileCompilingLeavesNothingToWaitOn) {
  const int status = wait_for(start_process([&] {
    compiler_->while_compiling = [] { raise(SIGKILL); };
    return build_afresh({compiler_}).from_cache;
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_THAT(files(), IsEmpty());
  EXPECT_FALSE(build_afresh({compiler_}).from_cache);
}

TEST_F(Cache, AnUnwritableFolderWorksFromMemoryWithOneWarning) {
  // Permissions wouldn't stop root.
  write_file_atomically(folder_, "a file is in the way");
  Jit jit = jit_with({compiler_});
  for (const int tile : {1, 2, 1, 2}) jit.build(source_with(tile), card("sm_80"));
  jit.remember("key", "text");
  EXPECT_EQ(compiler_->compiles, 2);
  EXPECT_EQ(jit.recall("key"), "text");
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("cannot write"), HasSubstr("TILEWRIGHT_CACHE_DIR"))));
}

TEST_F(Cache, AFullDiskWorksFromMemoryAndLeavesNoPartialFile) {
  const int status = wait_for(start_process([&] {
    const rlimit limit{.rlim_cur = 1000, .rlim_max = 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    Jit jit = jit_with({compiler_});
    for (const int tile : {1, 2, 1}) jit.build(source_with(tile), card("sm_80"));
    return compiler_->compiles == 2 && warnings_.size() == 1;
  }));
  EXPECT_EQ(status, 0);
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(Cache, NoFolderMeansMemoryAlone) {
  folder_.clear();
  EXPECT_FALSE(build_afresh({compiler_}).from_cache);
  EXPECT_FALSE(build_afresh({compiler_}).from_cache);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(Cache, TheKeyCoversSourceTargetAndCompiler) {
  KernelSource other_template = source_with(1);
  other_template.header = "templates/formats/fp8.h";
  KernelSource other_threads = source_with(1);
  other_threads.threads = 64;
  Jit jit = jit_with({compiler_});
  for (const KernelSource& source : {source_with(1), source_with(2), other_template, other_threads}) {
    EXPECT_FALSE(jit.build(source, card("sm_80"))->from_cache);
  }
  // These two have the same source text.
  EXPECT_FALSE(jit.build(source_with(1), card("sm_86"))->from_cache);
  EXPECT_EQ(compiler_->compiles, 5);
  EXPECT_EQ(build_afresh({std::make_shared<FakeCompiler>("Fake 2.0")}).compiler, "Fake 2.0");
  EXPECT_TRUE(build_afresh({compiler_}).from_cache);
}

TEST_F(Cache, ServesAfterItIsMoved) {
  build_afresh({compiler_});
  fs::rename(folder_, root_.path() / "moved");
  folder_ = root_.path() / "moved";
  EXPECT_TRUE(build_afresh({compiler_}).from_cache);
}

TEST_F(Cache, WithNoCompilerAnyEntryThatTheDriverCanLoadServes) {
  EXPECT_EQ(error_of([&] { build_afresh({}); }),
            "no compiler for sm_80: none is installed; and the cache has no binary of entry for this config");
  const auto newer = std::make_shared<FakeCompiler>("Fake 13", 13000);
  build_afresh({newer});
  EXPECT_EQ(build_afresh({}, card("sm_80", 13000)).compiler, "Fake 13");
  EXPECT_THAT(error_of([&] { build_afresh({}, card("sm_80", 12020)); }), HasSubstr("none is installed"));
  EXPECT_THAT(error_of([&] { build_afresh({newer}, card("sm_80", 12020)); }), HasSubstr("Fake 13 is too new"));
  EXPECT_EQ(build_afresh({newer, compiler_}, card("sm_80", 12020)).compiler, "Fake 1.0");
}

TEST_F(Cache, ACompileErrorTriesTheNextCompilerAndIsPaidForOnce) {
  const auto lacking = std::make_shared<FakeCompiler>("Fake 0.9");
  lacking->while_compiling = [] { fail(ErrorKind::compile, "no such intrinsic"); };
  Jit jit = jit_with({lacking});
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(error_of([&] { jit.build(source_with(1), card("sm_80")); }),
              "entry doesn't compile for sm_80: no such intrinsic");
  }
  EXPECT_EQ(lacking->compiles, 1);
  EXPECT_EQ(build_afresh({lacking, compiler_}).compiler, "Fake 1.0");
}

TEST_F(Cache, NotesOutliveTheProcessUnlessDamaged) {
  const std::string text("two\nlines\0and more", 18);
  jit_with({}).remember("../any/key", text);
  jit_with({}).remember("empty", "");
  EXPECT_EQ(jit_with({}).recall("../any/key"), text);
  EXPECT_EQ(jit_with({}).recall("empty"), "");
  EXPECT_EQ(jit_with({}).recall("other"), std::nullopt);
  for (const fs::path& file : matching_paths(folder_, "notes/*")) fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_EQ(jit_with({}).recall("../any/key"), std::nullopt);
}

}  // namespace
}  // namespace tilewright
