#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "core/weight_formats.h"
#include "engine/run/model_problems.h"
#include "engine/run/model_runner.h"
#include "engine/weights/weight_reader.h"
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

TEST_F(Ranks, AShardThatCutsAnFp8BlockKeepsItsValuesInEitherFormat) {
  constexpr int64_t kRows = 384, kColumns = 130;
  const std::vector<float> scales{1, 2, 3, 4, 5, 6};
  std::string codes(kRows * kColumns, '\0');
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<char>(i % 127 + i % 2 * 128);
  const std::string header = fmt::format(
      R"({{"w": {{"dtype": "F8_E4M3", "shape": [384, 130], "data_offsets": [0, {0}]}},
           "w_scale_inv": {{"dtype": "F32", "shape": [3, 2], "data_offsets": [{0}, {1}]}}}})",
      codes.size(), codes.size() + scales.size() * sizeof(float));
  const uint64_t header_bytes = header.size();
  const auto bytes_of = [](const void* data, size_t size) { return std::string(static_cast<const char*>(data), size); };
  write_file_atomically(folder_.path() / "model.safetensors",
                        bytes_of(&header_bytes, sizeof header_bytes) + header + codes +
                            bytes_of(scales.data(), scales.size() * sizeof(float)));
  ModelFiles files(folder_.path().string());
  const Checkpoint checkpoint(files);

  WeightSource part = WeightSource::whole("w", {kRows, kColumns}).with_rows({192, 192});
  part.stored = {Container::fp8_scale_inv, block_fp8(128)};
  part.held = {block_fp8(128)};
  ASSERT_EQ(fp8_block_for({&part, 1}), 64);
  for (const DType format : {DType::e4m3fn, DType::e4m3fnuz}) {
    const WeightReader::Rows rows = WeightReader(checkpoint, part).read({0, 192}, format, 64, 1);
    ASSERT_EQ(rows.scales.size(), 3 * 3);
    for (int64_t i = 0; i < 192 * kColumns; ++i) {
      const int64_t row = i / kColumns, column = i % kColumns;
      ASSERT_EQ(load_value(format, &rows.values[i]) * rows.scales[row / 64 * 3 + column / 64],
                load_value(DType::e4m3fn, &codes[192 * kColumns + i]) * scales[(192 + row) / 128 * 2 + column / 128]);
    }
  }
}

}  // namespace
}  // namespace tilewright::test
