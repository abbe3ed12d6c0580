#include <gmock/gmock.h>

#include <algorithm>

#include "jit/compiler.h"
#include "jit/disk_cache.h"
#include "jit/kernel_source.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class SpeedWarnings : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string missing = test::error_of([&] { compiler_ = find_compilers(Platform::cuda).front(); });
    TW_REQUIRE_TOOL(compiler_ != nullptr, "NVRTC: " + missing);
  }

  Binary compile(const std::string& body, int threads = 384) const {
    std::string text = translation_unit({"planted", "templates/arch/cuda/hopper.h", "Planted", {}, threads}, card_);
    text.insert(text.rfind("#line 1 \"entry\""), R"(
      namespace tw { template <class> struct Planted {
        struct Args { float* out; uint64 a, b; int n; };
        static TW_DEVICE void run(const Args& args) {
          float sums[4]{};
          const auto start = [&] { wgmma<bf16>(sums, args.a, args.b, true); wgmma_commit(); };)" +
                                                     body + R"(
          for (int i = 0; i < 4; ++i) args.out[thread_index() * 4 + i] = sums[i];
        }};})" + "\n");
    return compiler_->compile(text, card_.target, compiler_options(card_));
  }

  DeviceInfo card_ = describe_gpu("sm_90a");
  std::shared_ptr<const Compiler> compiler_;
};

constexpr const char* kSumsChangedInFlight =
    "for (int i = 0; i < args.n; ++i) { wgmma_fence(); start(); sums[0] *= 3; start(); wgmma_wait<1>(); }";

TEST_F(SpeedWarnings, ASoundPipelineHasNone) {
  EXPECT_THAT(compile(R"(
    if (thread_index() < 128) return shrink_registers<24>();
    grow_registers<240>();
    pin_registers(sums); wgmma_fence(); start(); start(); wgmma_wait<0>(); pin_registers(sums);)")
                  .warnings,
              IsEmpty());
}

// Each size numbers its operands by hand, and ptxas checks their types.
TEST_F(SpeedWarnings, NoSizeOfWgmmaHasAny) {
  std::string body = R"(
    const auto multiply = [&]<int Count>(float (&d)[Count]) {
      Words<16> a = load_aligned<16>(args.out);
      pin_registers(a); pin_registers(d); wgmma_fence();
      wgmma<e4m3fn>(d, args.a, args.b, args.n); wgmma_from_registers<fp16, true>(d, a, args.b, true);
      wgmma_commit(); wgmma_wait<0>(); pin_registers(d);
      sums[0] += d[Count - 1];
    };)";
  for (int columns = 0; columns <= 256; columns += 16) {
    body += "{ float d[" + std::to_string(std::max(columns, 8) / 2) + "]{}; multiply(d); }\n";
  }
  EXPECT_THAT(compile(body, 128).warnings, IsEmpty());
}

TEST_F(SpeedWarnings, SerialisedWgmmaIsReported) {
  EXPECT_THAT(compile(kSumsChangedInFlight).warnings, Contains(AllOf(HasSubstr("wgmma"), HasSubstr("serialized"))));
}

TEST_F(SpeedWarnings, AnIgnoredRegisterCountIsReported) {
  // With no launch bounds, ptxas can't tell how many registers a thread starts with.
  const std::string source =
      R"(extern "C" __global__ void kernel() { asm volatile("setmaxnreg.dec.sync.aligned.u32 24;"); })";
  EXPECT_THAT(compiler_->compile(source, card_.target, compiler_options(card_)).warnings,
              Contains(AllOf(HasSubstr("setmaxnreg"), HasSubstr("ignored"))));
}

TEST_F(SpeedWarnings, TheyAreCachedWithTheBinary) {
  Binary binary = compile(kSumsChangedInFlight);
  binary.hash = "hash";
  binary.warnings.emplace_back("a second one");
  const test::TemporaryFolder folder;
  const DiskCache cache(folder.path());
  binary.cache_name = DiskCache::name_of_binary("key", *compiler_);
  cache.write_binary(binary);
  const Binary cached = cache.read_binary("key", *compiler_).value_or(Binary{});
  EXPECT_EQ(cached.warnings, binary.warnings);
  EXPECT_EQ(cached.compiler, binary.compiler);
  EXPECT_EQ(cached.code, binary.code);
}

}  // namespace
}  // namespace tilewright
