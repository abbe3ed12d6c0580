// The host's side of the GEMMs on a GPU: occupancy, splits and the cost model.

#include <gtest/gtest.h>

#include <set>

#include "ops/common/occupancy.h"
#include "ops/gemm/gpu/partials.h"
#include "ops/gemm/gpu/split_k.h"
#include "ops/gemm/hopper/config.h"
#include "ops/gemm/matrix/config.h"
#include "plan/registry.h"

namespace tilewright::gemm {
namespace {

Workload workload_of(const std::string& keys, const Target& target) {
  return {Shape(parse_problem("gemm:" + keys), target)};
}

// Calls `visit(card, dtype)`. The second may go on to a format of the weights.
template <class Visit>
void for_each_card_and_type(const Visit& visit) {
  for (const Target& target : known_targets()) {
    if (!target.supports(Tier::matrix)) continue;
    for (const char* dtype :
         {"e4m3fn", "e4m3fnuz", "bf16", "fp16", "e4m3fn,weights=fp8_channel", "e4m3fnuz,weights=fp8_tensor"}) {
      SCOPED_TRACE(target.arch + " " + dtype);
      visit(describe_gpu(target.arch), dtype);
    }
  }
}

MatrixLayout default_layout(const Workload& workload, const DeviceInfo& card) {
  return {default_matrix_config({&workload, 1}, card), workload.shape, card.target};
}

TEST(Occupancy, IsSetByWhicheverResourceRunsOutFirst) {
  const Target a100 = target_named("sm_80");
  EXPECT_EQ(resident_blocks({.threads = 32, .shared_bytes = 0, .registers = 16}, a100), 32);
  EXPECT_EQ(resident_blocks({.threads = 1024, .shared_bytes = 0, .registers = 16}, a100), 2);
  EXPECT_EQ(resident_blocks({.threads = 256, .shared_bytes = 0, .registers = 128}, a100), 2);
  EXPECT_EQ(resident_blocks({.threads = 256, .shared_bytes = 0, .registers = 129}, a100), 1);
  EXPECT_EQ(resident_blocks({.threads = 128, .shared_bytes = 81 * 1024, .registers = 32}, a100), 2);
  EXPECT_EQ(resident_blocks({.threads = 128, .shared_bytes = 82 * 1024, .registers = 32}, a100), 1);
  const Target mi300 = target_named("gfx942");
  EXPECT_EQ(resident_blocks({.threads = 512, .shared_bytes = 32 * 1024, .registers = 128}, mi300), 2);
  EXPECT_EQ(resident_blocks({.threads = 512, .shared_bytes = 0, .registers = 257}, mi300), 0);
}

TEST(SplitK, LeavesNoSplitEmptyAndFitsTheWorkspaceOfItsBound) {
  const Target target = target_named("sm_80");
  for (const tw::gemm::Grouping grouping : {tw::gemm::kOneGroup, tw::gemm::kMaskedGroups, tw::gemm::kSortedGroups}) {
    for (const int k : {100, 256, 257, 1153, 7168, 100000}) {
      Workload workload = workload_of(fmt::format("m=300,n=2113,k={}", k), target);
      workload.grouping = grouping;
      workload.experts = grouping == tw::gemm::kOneGroup ? 1 : 40;
      const SplitK split_k(workload.shape, {16, 64, 64, 2, 4}, target.compute_units);
      const auto room = static_cast<int64_t>(split_k.workspace_bytes(workload));
      for (; workload.rows > 0; --workload.rows) {
        const auto [count, length] = split_k.splits(workload);
        ASSERT_LT((count - 1) * length, k);
        ASSERT_GE(count * length, k);
        if (count == 1) continue;
        ASSERT_EQ(length % workload.shape.block, 0);
        ASSERT_LE(count * workload.all_rows() * workload.shape.n * size_of(DType::fp32), room);
      }
    }
  }
}

TEST(SplitK, KeepsToWhatEachRowMayWrite) {
  const Target target = target_named("sm_80");
  Workload workload = workload_of("m=1,n=256,k=7168,act=silu", target);
  const SplitK split_k(workload.shape, {16, 64, 64, 2, 4}, target.compute_units);
  constexpr int64_t kSplitBytes = 2 * 256 * 4;
  EXPECT_GT(split_k.splits(workload).count, 4);
  // The counters count too.
  for (const auto& [room, splits] : {std::pair{int64_t{0}, 1}, {2 * kSplitBytes, 1}, {5 * kSplitBytes, 4}}) {
    workload.max_partial_bytes_per_row = room;
    EXPECT_EQ(split_k.splits(workload).count, splits);
  }
}

TEST(Partials, OfNarrowTilesFitTheWorkspaceAtAnySize) {
  const Target target = target_named("sm_90a");
  const Workload bound = workload_of("m=5000,n=4100,k=7168,act=silu,out_dtype=fp8", target);
  const TileShape tile{.m = 128, .n = 48, .k = 128, .stages = 2, .blocks_per_unit = 4, .cluster_m = 2};
  const SplitK split_k(bound.shape, tile, target.compute_units);
  for (const int64_t rows : {1, 128, 129, 1000, 5000}) {
    const Workload workload = bound.with_rows(rows);
    const size_t bytes = Partials(workload, tile, split_k.splits(workload).count).bytes();
    EXPECT_GT(bytes, rows * 2 * 4100 * 4);
    EXPECT_LE(bytes, split_k.workspace_bytes(bound));
  }
}

void expect_whole_blocks(const std::vector<Workload>& workloads, const DeviceInfo& card) {
  const Shape& shape = workloads.front().shape;
  const MatrixLayout matrix(default_matrix_config(workloads, card), shape, card.target);
  EXPECT_EQ(matrix.tile_n % shape.block, 0);
  EXPECT_GE(matrix.occupancy, 1);
  if (!card.target.supports(Tier::hopper)) return;
  const HopperLayout hopper(default_hopper_config(workloads, card), workloads.front(), card.target);
  EXPECT_EQ(hopper.tile_n % shape.block, 0);
  EXPECT_EQ(hopper.why_unsupported(), std::nullopt);
  EXPECT_LE(hopper.block.shared_bytes(), card.target.shared_bytes);
}

TEST(GatedDefaults, QuantiseWithinABlockWhereThereIsNoRoomForPartials) {
  for_each_card_and_type([](const DeviceInfo& card, const char* dtype) {
    for (const char* format : {"k=2048", "k=2049", "k=2048,block=32", "k=2049,block=64", "k=2048,deterministic=1"}) {
      for (const int m : {1, 16, 17, 64, 65, 4096}) {
        SCOPED_TRACE(fmt::format("m={},{}", m, format));
        Workload workload =
            workload_of(fmt::format("m={},n=768,{},dtype={},act=silu,out_dtype=fp8", m, format, dtype), card.target);
        if (!workload.shape.deterministic) workload.max_partial_bytes_per_row = 0;
        expect_whole_blocks({workload}, card);
        // As in `moe`, whose config is also that of a plain GEMM.
        workload.grouping = tw::gemm::kSortedGroups;
        Workload down = workload;
        down.shape.act = std::nullopt;
        down.shape.out_dtype = DType::bf16;
        expect_whole_blocks({workload, down}, card);
      }
    }
  });
}

TEST(MatrixDefaults, GiveOneRowOfDeepSeekHalfOfTheCard) {
  for_each_card_and_type([](const DeviceInfo& card, const char* dtype) {
    for (const int align : {16, 2}) {
      const Workload workload =
          workload_of(fmt::format("m=1,n=2112,k=7168,dtype={},align={}", dtype, align), card.target);
      const MatrixLayout layout = default_layout(workload, card);
      const SplitK split_k(workload.shape, layout.tile(), card.compute_units);
      EXPECT_GE(2 * ceil_div(workload.shape.n, layout.tile_n) * split_k.splits(workload).count, card.compute_units);
    }
  });
}

TEST(MatrixDefaults, TakeUpToSixteenRowsInOneTile) {
  for_each_card_and_type([](const DeviceInfo& card, const char* dtype) {
    for (int m = 1; m <= 16; ++m) {
      EXPECT_GE(
          default_layout(workload_of(fmt::format("m={},n=7168,k=2048,dtype={}", m, dtype), card.target), card).tile_m,
          m);
    }
  });
}

TEST(MatrixDefaults, FitTheCardAndShareFewBinariesAcrossAPlan) {
  for_each_card_and_type([](const DeviceInfo& card, const char* dtype) {
    for (const char* sizes : {"n=2112,k=7168", "n=7168,k=2048", "n=28672,k=4096", "n=100,k=77"}) {
      std::set<std::pair<int, int>> tiles;
      for (int m = 1; m <= 16384; m *= 2) {
        const MatrixLayout layout =
            default_layout(workload_of(fmt::format("m={},{},dtype={}", m, sizes, dtype), card.target), card);
        EXPECT_GE(layout.occupancy, 1);
        tiles.emplace(layout.tile_m, layout.tile_n);
      }
      EXPECT_LE(tiles.size(), 7) << sizes;
    }
  });
}

TEST(MatrixCost, ChargesForALastRoundOfOneBlock) {
  const Target target = target_named("sm_80");
  const auto cycles = [&](int tiles) {
    const Workload workload = workload_of(fmt::format("m={},n=256,k=4096,dtype=bf16", 128 * tiles), target);
    return estimated_cycles({{128, 256, 64, 2, 4, 3}, workload.shape, target}, workload, describe_gpu(target.arch));
  };
  EXPECT_GT(cycles(target.compute_units + 1), 1.9 * cycles(target.compute_units));
  EXPECT_DOUBLE_EQ(cycles(target.compute_units + 1), cycles(2 * target.compute_units));
}

}  // namespace
}  // namespace tilewright::gemm
