// A card is its row in the table of targets, and its default is the tier that the cost model expects to be fastest.
#include <gmock/gmock.h>

#include "jit/jit.h"
#include "plan/ladder.h"
#include "plan/registry.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

constexpr const char* kMla = "kv_heads=1,head_dim=576,v_dim=512,v_in_k=1";

std::vector<Candidate> ladder_of(const std::string& line, const DeviceInfo& card) {
  ConfigDatabase configs;
  return list_candidates(parse_problem(line), card, configs, {.use_tuned = false});
}

std::vector<std::string_view> usable_tiers(const std::string& line, const DeviceInfo& card = describe_gpu("sm_90a")) {
  std::vector<std::string_view> tiers;
  for (const Candidate& candidate : ladder_of(line, card)) {
    if (candidate.skip_reason.empty()) tiers.push_back(name_of(candidate.kernel->tier()));
    EXPECT_FALSE(candidate.failed) << line << ": " << candidate.skip_reason;
  }
  return tiers;
}

// Every config and every text that a compiler would get.
std::vector<std::string> kernels_for(const DeviceInfo& card) {
  std::vector<std::string> texts;
  for (const std::string& line : std::vector<std::string>{
           "gemm:m=7,n=2112,k=7168", "gemm:m=4096,n=7168,k=2048,dtype=e4m3fn", "gemm:m=300,n=99,k=100,dtype=fp16",
           "grouped_gemm:rows=8x70,n=512,k=896", "moe:tokens=64,experts=32,top_k=8,hidden=2048,inter=768",
           "attention:heads=32,kv_heads=8,head_dim=128,q_lens=2048/1,kv_lens=2048/4000",
           "decode:heads=32,kv_heads=8,head_dim=128,kv_dtype=e4m3fn,kv_lens=8x4000",
           fmt::format("decode:heads=128,{},kv_lens=8x4000", kMla), "rmsnorm:tokens=4,hidden=512"}) {
    for (const Candidate& candidate : ladder_of(line, card)) {
      if (!candidate.skip_reason.empty()) continue;
      texts.push_back(candidate.config.text());
      for (const KernelSource& source : candidate.kernel->sources(parse_problem(line), candidate.config.params, card)) {
        texts.push_back(translation_unit(source, card));
      }
    }
  }
  EXPECT_FALSE(texts.empty()) << card.name;
  return texts;
}

TEST(Targets, ARowUnderAnotherNameGetsTheSameKernels) {
  for (const Target& target : known_targets()) {
    DeviceInfo renamed = describe_gpu(target.arch);
    renamed.name = renamed.target.arch = renamed.target.card = renamed.label = "new";
    renamed.key = "new-1cu-1gb";
    EXPECT_TRUE(kernels_for(renamed) == kernels_for(describe_gpu(target.arch))) << target.arch;
  }
}

TEST(Targets, EveryNvidiaCardFromAmpereOnHasTheMatrixTier) {
  for (const char* arch : {"sm_87", "sm_88", "sm_101", "sm_103", "sm_110", "sm_121", "sm_130", "sm_990"}) {
    EXPECT_THAT(usable_tiers("gemm:m=512,n=4096,k=4096", describe_gpu(arch)),
                testing::ElementsAre("matrix", "portable"))
        << arch;
  }
  EXPECT_THAT(usable_tiers("gemm:m=512,n=4096,k=4096", describe_gpu("sm_70")), testing::ElementsAre("portable"));
}

TEST(Targets, AProcessorsConfigIsJudgedByItsOwnFeaturesAndNotTheHosts) {
  const Problem problem = parse_problem("gemm:m=64,n=64,k=64,dtype=bf16");
  const TunedEntry entry{.config = Config::parse("gemm_simd:bf16_pairs=1")};
  EXPECT_EQ(exact_candidate(problem, {.target = host_target("avx512")}, entry).skip_reason, "");
  EXPECT_EQ(exact_candidate(problem, {.target = host_target("avx512", false)}, entry).skip_reason,
            "bf16_pairs needs AVX512-BF16");
}

TEST(DefaultTier, IsHopperForHeavyWorkWithTheMatrixTierBehindIt) {
  std::vector<std::string> lines;
  for (int m = 128; m <= 16384; m *= 2) {
    // DeepSeek-R1's, whole and on one of eight ranks.
    for (const char* weights :
         {"n=2112,k=7168", "n=24576,k=1536", "n=32768,k=512", "n=7168,k=16384", "n=36864,k=7168", "n=7168,k=18432",
          "n=4096,k=7168", "n=7168,k=2048", "n=3072,k=1536", "n=4096,k=512", "n=4608,k=7168", "n=7168,k=2304",
          "n=512,k=7168", "n=7168,k=256", "n=256,k=7168,dtype=bf16,out_dtype=fp32", "n=16160,k=7168,dtype=bf16"}) {
      lines.push_back(fmt::format("gemm:m={},{}", m, weights));
    }
  }
  for (int tokens = 512; tokens <= 16384; tokens *= 2) {
    for (const char* heads : {"heads=32,kv_heads=8,head_dim=128", "heads=9,kv_heads=3,head_dim=64",
                              "heads=5,kv_heads=1,head_dim=128", "heads=16,kv_heads=16,head_dim=192,v_dim=128"}) {
      lines.push_back(fmt::format("attention:{0},q_lens={1},kv_lens={1}", heads, tokens));
    }
  }
  for (const char* batch : {"kv_lens=130", "kv_lens=4096", "kv_lens=128x4096"}) {
    for (const int page : {1, 16, 64})
      lines.push_back(fmt::format("decode:heads=128,{},page={},{}", kMla, page, batch));
  }
  for (const std::string& line : lines) {
    EXPECT_THAT(usable_tiers(line), testing::ElementsAre("hopper", "matrix", "portable")) << line;
  }
}

TEST(DefaultTier, IsMatrixWhereHopperWouldConvertOrAlignOrCannotRun) {
  for (const char* line : {"gemm:m=4096,n=4096,k=4096,dtype=e4m3fnuz", "gemm:m=4096,n=4096,k=4100,dtype=bf16",
                           "decode:heads=32,kv_heads=8,head_dim=128,kv_dtype=fp8,kv_lens=64x4096",
                           "decode:heads=4,kv_heads=1,head_dim=576,kv_lens=64x4096"}) {
    EXPECT_THAT(usable_tiers(line), testing::ElementsAre("matrix", "portable")) << line;
  }
}

TEST(DefaultTier, OfADeterministicPlanNeedsNoTrial) {
  for (const char* line : {"gemm:m=4096,n=4096,k=4096,deterministic=1",
                           "attention:heads=32,kv_heads=8,head_dim=128,q_lens=4096,kv_lens=4096,deterministic=1"}) {
    EXPECT_THAT(usable_tiers(line), testing::ElementsAre("matrix", "portable")) << line;
  }
}

}  // namespace
}  // namespace tilewright
