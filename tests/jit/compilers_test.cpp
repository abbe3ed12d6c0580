#include <gmock/gmock.h>

#include <array>

#include "jit/compiler.h"
#include "support/error.h"
#include "support/files.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;
using test::error_of;
using test::ScopedVariable;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Optional;
using ::testing::StartsWith;

constexpr const char* kSmallKernel = R"(
template <class T> constexpr T twice(T value) requires(sizeof(T) == 4) { return 2 * value; }
extern "C" __global__ void kernel(float* data) { data[threadIdx.x] = twice(data[0]); })";

// An array with an index that is known only at run time can't stay in registers.
constexpr const char* kKernelWithArray = R"(
extern "C" __global__ void kernel(float* data, int at) {
  float values[300];
  for (int i = 0; i < 300; ++i) values[i] = data[i];
  values[at + 1] = 0;
  data[0] = values[at];
})";

std::shared_ptr<const Compiler> first_compiler(Platform platform) {
  try {
    return find_compilers(platform).front();
  } catch (const Error&) {
    return nullptr;
  }
}

fs::path nvrtc_12() { return test::dev_folder() / "nvrtc12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"; }

std::shared_ptr<const Compiler> nvrtc_at(const fs::path& path) {
  const ScopedVariable variable("TILEWRIGHT_NVRTC", path);
  return find_compilers(Platform::cuda).at(0);
}

class VendorCompiler : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { TW_REQUIRE_TOOL(compiler_ != nullptr, "a compiler for " + GetParam()); }
  Binary compile(const std::string& source) const {
    return compiler_->compile(source, card_.target, compiler_options(card_));
  }

  DeviceInfo card_ = describe_gpu(GetParam());
  std::shared_ptr<const Compiler> compiler_ = first_compiler(card_.platform);
};
INSTANTIATE_TEST_SUITE_P(Vendors, VendorCompiler, ::testing::Values("sm_80", "gfx942"),
                         [](const auto& test) { return test.param; });

TEST_P(VendorCompiler, GivesAnElfFileWithItsRegistersAndSpills) {
  const Binary small = compile(kSmallKernel);
  EXPECT_TRUE(small.code.starts_with("\177ELF"));
  EXPECT_THAT(small.registers, AllOf(::testing::Gt(0), ::testing::Lt(32)));
  EXPECT_EQ(small.spill_bytes, 0);
  EXPECT_THAT(compile(kKernelWithArray).spill_bytes, AllOf(::testing::Ge(1200), ::testing::Lt(1300)));
}

TEST_P(VendorCompiler, AMissingIntrinsicNamesTheCompilerAndTheLine) {
  const std::string source = "#line 7 \"templates/mine.h\"\n__global__ void kernel() { __no_such_intrinsic(); }";
  EXPECT_THAT(error_of([&] { compile(source); }),
              AllOf(StartsWith(compiler_->label()), HasSubstr("templates/mine.h"), HasSubstr("__no_such_intrinsic")));
}

TEST_P(VendorCompiler, ALongLogIsCutShort) {
  std::string source;
  for (int i = 0; i < 50; ++i) source += fmt::format("int value{} = missing{};\n", i, i);
  EXPECT_THAT(error_of([&] { compile(source); }),
              AllOf(HasSubstr("missing0"), ::testing::Not(HasSubstr("missing15")), HasSubstr("TILEWRIGHT_LOG=debug")));
}

TEST_P(VendorCompiler, AnUnknownTargetIsAnErrorNotACrash) {
  card_ = describe_gpu(card_.platform == Platform::cuda ? "sm_990" : "gfx999");
  EXPECT_EQ(compiler_->why_unsuitable(card_), compiler_->label() + " doesn't know " + card_.target.arch);
  EXPECT_THAT(error_of([&] { compile(kSmallKernel); }), StartsWith(compiler_->label()));
}

TEST(Nvrtc, MustNotBeOfALaterMajorVersionThanTheDriver) {
  TW_REQUIRE_TOOL(fs::exists(nvrtc_12()), "NVRTC 12");
  const auto compiler = nvrtc_at(nvrtc_12());
  DeviceInfo card = describe_gpu("sm_80");
  card.driver_version = 12000;
  EXPECT_EQ(compiler->why_unsuitable(card), std::nullopt);
  EXPECT_EQ(compiler->compile(kSmallKernel, card.target, compiler_options(card)).min_driver, 12000);
  card.driver_version = 11080;
  EXPECT_THAT(compiler->why_unsuitable(card), Optional(AllOf(HasSubstr("NVRTC 12.2"), HasSubstr("CUDA 11.8"))));
  EXPECT_EQ(compiler->why_unsuitable(describe_gpu("sm_120")), "NVRTC 12.2 doesn't know sm_120");
}

TEST(Nvrtc, ServesACardThatItDoesNotKnowWithACubinOfTheSameMajorVersion) {
  TW_REQUIRE_TOOL(fs::exists(nvrtc_12()), "NVRTC 12");
  const auto compiler = nvrtc_at(nvrtc_12());
  const auto code_for = [&](const char* arch) {
    const DeviceInfo card = describe_gpu(arch);
    EXPECT_EQ(compiler->why_unsuitable(card), std::nullopt);
    return compiler->compile(kSmallKernel, card.target, compiler_options(card)).code;
  };
  EXPECT_TRUE(code_for("sm_88") == code_for("sm_87"));
  EXPECT_FALSE(code_for("sm_88") == code_for("sm_89"));
}

TEST(CompilerSearch, IdentityFollowsTheContentsNotThePlace) {
  const test::TemporaryFolder folder;
  const std::string contents(1 << 20, 'a');
  const auto identity_of = [&](const char* name, const std::string& bytes) {
    write_file_atomically(folder.path() / name, bytes);
    return nvrtc_at(folder.path() / name)->identity();
  };
  const std::string original = identity_of("here", contents);
  EXPECT_EQ(identity_of("there", contents), original);
  EXPECT_NE(identity_of("here", contents + "a"), original);
  EXPECT_NE(identity_of("here", "b" + contents.substr(1)), original);
  EXPECT_NE(identity_of("here", contents.substr(1) + "b"), original);
}

TEST(CompilerSearch, LooksInToolkitsCondaAndPipPackages) {
  const test::TemporaryFolder folder;
  const std::vector<std::string> places{
      folder.path() / "path/libnvrtc.so.12",
      folder.path() / "toolkit/lib64/libnvrtc.so.13",
      folder.path() / "inactive/lib/python3.11/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
      folder.path() / "conda/lib/libnvrtc.so.12",
      folder.path() / "v[e]nv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
      folder.path() / "home/.local/lib/python3.10/site-packages/nvidia/cu13/lib/libnvrtc.so.13"};
  for (const std::string& place : places) write_file_atomically(place, place);
  fs::create_symlink(places[0], folder.path() / "path/libnvrtc.so");
  fs::create_directory(folder.path() / "inactive/bin");
  fs::create_symlink("/bin/sh", folder.path() / "inactive/bin/python3");
  const std::array<ScopedVariable, 7> variables{{{"TILEWRIGHT_NVRTC", std::nullopt},
                                                 {"PATH", folder.path() / "inactive/bin"},
                                                 {"LD_LIBRARY_PATH", "/absent::" + (folder.path() / "path").string()},
                                                 {"CUDA_HOME", folder.path() / "toolkit"},
                                                 {"CONDA_PREFIX", folder.path() / "conda"},
                                                 {"VIRTUAL_ENV", folder.path() / "v[e]nv"},
                                                 {"HOME", folder.path() / "home"}}};
  std::vector<std::string> found;
  for (const auto& compiler : find_compilers(Platform::cuda)) {
    if (compiler->location().starts_with(folder.path().string())) found.push_back(compiler->location());
  }
  EXPECT_THAT(found, ::testing::UnorderedElementsAreArray(places));
}

TEST(CompilerSearch, ABadPathInAVariableIsNamed) {
  const ScopedVariable variable("TILEWRIGHT_HIPRTC", "/no/such/libhiprtc.so");
  EXPECT_THAT(error_of([] { find_compilers(Platform::hip); }),
              AllOf(HasSubstr("TILEWRIGHT_HIPRTC"), HasSubstr("/no/such/libhiprtc.so")));
  EXPECT_THAT(nvrtc_at(test::source_folder() / "LICENSE")->why_unsuitable(describe_gpu("sm_80")),
              Optional(AllOf(HasSubstr("cannot load"), HasSubstr("LICENSE"))));
}

}  // namespace
}  // namespace tilewright
