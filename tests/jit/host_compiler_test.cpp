#include "jit/host_compiler.h"

#include <gmock/gmock.h>

#include "support/files.h"
#include "support/subprocess.h"
#include "tests/support/environment.h"

namespace tilewright::test {
namespace {
namespace fs = std::filesystem;

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string compile(const Compiler& compiler, const std::string& source) {
  return compiler.compile(source, target_named("sm_80"), host_compiler_options()).code;
}

constexpr const char* kSource = "extern \"C\" void __tsan_init() {}\nint twice(int x) { return 2 * x; }\n";

TEST(HostCompiler, BuildsTheSameBytesEachTimeAndLeavesNothingBehind) {
  const TemporaryFolder folder;
  // No shell may read this name.
  const fs::path scratch = folder.path() / "a b; $c 'd'";
  fs::create_directory(scratch);
  const ScopedVariable temporary("TMPDIR", scratch);
  const auto compiler = find_host_compiler();
  const std::string code = compile(*compiler, kSource);
  EXPECT_TRUE(code.starts_with("\177ELF"));
  EXPECT_TRUE(compile(*compiler, kSource) == code);
  EXPECT_TRUE(fs::is_empty(scratch));
}

TEST(HostCompiler, ReportsTheCompilersLog) {
  const auto compiler = find_host_compiler();
  EXPECT_THAT(error_of([&] { compile(*compiler, "#line 7 \"templates/x.h\"\nstatic_assert(false, \"too wide\");"); }),
              AllOf(HasSubstr("failed for emu:sm_80"), HasSubstr("templates/x.h:7"), HasSubstr("too wide")));
}

TEST(HostCompiler, OffersNoStandardLibrary) {
  const auto compiler = find_host_compiler();
  EXPECT_THAT(error_of([&] { compile(*compiler, "#include <cmath>"); }), HasSubstr("cmath"));
  const std::string call = "extern \"C\" float expf(float);\n[[gnu::used]] float f(float x) { return expf(x); }";
  EXPECT_THAT(error_of([&] { compile(*compiler, kSource + call); }), AllOf(HasSubstr("undefined"), HasSubstr("expf")));
}

TEST(HostCompiler, TellsCompilersApartButNotTheirPaths) {
  const auto gcc = find_program("g++");
  const auto clang = find_program("clang++-19");
  TW_REQUIRE_TOOL(gcc && clang, "g++ and clang++-19");
  const auto found = [](const fs::path& program) {
    const ScopedVariable choice("TILEWRIGHT_CXX", program);
    return find_host_compiler();
  };
  const TemporaryFolder folder;
  fs::create_symlink(*gcc, folder.path() / "my g++");
  EXPECT_THAT(found(*gcc)->label(), ::testing::StartsWith("g++ "));
  EXPECT_THAT(found(*clang)->label(), ::testing::StartsWith("clang++ 19."));
  EXPECT_NE(found(*gcc)->identity(), found(*clang)->identity());
  EXPECT_EQ(found(*gcc)->identity(), found(folder.path() / "my g++")->identity());
}

TEST(HostCompiler, SaysWhyThereIsNone) {
  const TemporaryFolder folder;
  const auto error_with = [](const std::optional<std::string>& program) {
    const ScopedVariable choice("TILEWRIGHT_CXX", program);
    return error_of([] { find_host_compiler(); });
  };
  const fs::path broken = folder.path() / "g++";
  write_file_atomically(broken, "#!/bin/sh\necho cc1plus is missing\nexit 3\n");
  EXPECT_THAT(error_with(broken), AllOf(HasSubstr("TILEWRIGHT_CXX"), HasSubstr("not a program")));
  EXPECT_THAT(error_with("g++ -O2"), HasSubstr("not a program"));

  fs::permissions(broken, fs::perms::owner_all);
  const ScopedVariable path("PATH", folder.path());
  EXPECT_THAT(error_with(std::nullopt), AllOf(HasSubstr("c++ is not on PATH"), HasSubstr("exited with status 3"),
                                              HasSubstr("cc1plus is missing"), HasSubstr("TILEWRIGHT_CXX")));
}

}  // namespace
}  // namespace tilewright::test
