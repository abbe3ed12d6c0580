#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "engine/run/model_problems.h"
#include "engine/run/model_runner.h"
#include "plan/weight_formats.h"
#include "support/files.h"
#include "tests/support/environment.h"

namespace tilewright::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

constexpr std::string_view kDeepSeek = R"({
    "model_type": "deepseek_v3", "vocab_size": 1000, "hidden_size": 256, "intermediate_size": 1024,
    "num_hidden_layers": 5, "first_k_dense_replace": 2, "num_attention_heads": 8, "q_lora_rank": 384,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 16,
    "num_experts_per_tok": 2, "moe_intermediate_size": 768,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}})";

class Ranks : public testing::Test {
 protected:
  Ranks() { write_file_atomically(folder_.path() / "config.json", kDeepSeek); }

  // For each rank, where its part of a tensor begins and how large it is: row, rows, column, columns.
  std::vector<std::vector<int64_t>> parts_of(const std::string& tensor, const Parallelism& parallelism) const {
    ModelFiles files(folder_.path().string());
    std::vector<std::vector<int64_t>> parts(parallelism.tp_size);
    for (int64_t rank = 0; rank < parallelism.tp_size; ++rank) {
      RankModel rank_model(ModelConfig::read(files), {}, {Platform::hip, parallelism, rank});
      for (const ModelBuilder::Memory& memory : rank_model.builder.memory()) {
        for (const WeightSource& source : memory.sources) {
          if (source.name != tensor) continue;
          parts[rank] = {source.rows.first, source.rows.count, source.columns.first, source.columns.count};
        }
      }
    }
    return parts;
  }

  TemporaryFolder folder_;
};

TEST_F(Ranks, EachHasItsOwnShardOfAWeight) {
  using Part = std::vector<int64_t>;
  const Parallelism grouped{.tp_size = 4, .dp_size = 2, .dp_attention = true};
  EXPECT_THAT(parts_of("model.layers.0.self_attn.o_proj.weight", grouped),
              ElementsAre(Part{0, 256, 0, 512}, Part{0, 256, 512, 512}, Part{0, 256, 0, 512}, Part{0, 256, 512, 512}));
  const std::string expert = "model.layers.2.mlp.experts.9.up_proj.weight";
  EXPECT_THAT(parts_of(expert, grouped), ElementsAre(Part{0, 192, 0, 256}, Part{192, 192, 0, 256},
                                                     Part{384, 192, 0, 256}, Part{576, 192, 0, 256}));
  EXPECT_THAT(parts_of(expert, {.tp_size = 4, .expert_parallel = true}),
              ElementsAre(Part{}, Part{}, Part{0, 768, 0, 256}, Part{}));
}

TEST_F(Ranks, AProblemCountsItsUsesAndEveryRunOfExpertsIsListed) {
  std::map<int64_t, int64_t> uses_by_first_expert;
  std::map<std::pair<int64_t, int64_t>, int64_t> uses_by_shape;
  const Deployment deployment{.parallelism = {.tp_size = 4, .expert_parallel = true}};
  for (const auto& [problem, uses] : model_problems(folder_.path().string(), Platform::hip, deployment)) {
    if (problem.op() == "moe") uses_by_first_expert[problem.integer("first_expert")] = uses;
    if (problem.op() == "gemm") uses_by_shape[{problem.integer("n"), problem.integer("k")}] += uses;
  }
  EXPECT_THAT(uses_by_first_expert, ElementsAre(Pair(0, 3), Pair(4, 0), Pair(8, 0), Pair(12, 0)));
  EXPECT_EQ((uses_by_shape[{384 + 576, 256}]), 5);
  // A dense MLP's two GEMMs, and the five o_proj.
  EXPECT_EQ((uses_by_shape[{256, 256}]), 2 * 2 + 5);
  EXPECT_EQ((uses_by_shape[{192, 256}]), 3);
  EXPECT_EQ((uses_by_shape[{250, 256}]), 1);
}

TEST_F(Ranks, AGpuIsGivenLargerStepsThanACpu) {
  const auto tokens_on = [&](Platform platform) {
    return model_problems(folder_.path().string(), platform).front().problem.integer("tokens");
  };
  EXPECT_EQ(tokens_on(Platform::cuda), 8192);
  EXPECT_EQ(tokens_on(Platform::cpu), 512);
}

}  // namespace
}  // namespace tilewright::test
