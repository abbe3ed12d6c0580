#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ops/gemm/gpu/split_k.h"
#include "plan/call.h"

namespace tilewright::gemm {

// Launches GEMMs on any GPU tier: the sort of rows by expert, the main kernel, and split-K's reduction.
//
// The workspace holds the sorted rows, and then the partial accumulators.
class GpuGemm {
 public:
  static std::vector<KernelSource> sources(const GpuTiling& tiling, const Workload& workload, const Params& params,
                                           const Target& target);

  // Takes its functions off the front of `functions`.
  GpuGemm(const GpuTiling& tiling, const Workload& workload, const Params& params, Device& device,
          std::span<const Function>& functions);

  // For up to `rows` rows, of the workload's own N and K or of others.
  size_t workspace_bytes(int64_t rows) const;
  size_t workspace_bytes(int64_t rows, int64_t n, int64_t k, int gemms) const;

  // With kSortedGroups, this comes first, and serves every later GEMM of these rows in this workspace. `ids` is [rows],
  // or a matrix whose entries count as the rows. The workload's experts start at id `first_expert`, of `all_experts`.
  void sort(const Tensor& ids, int first_expert, int all_experts, void* workspace, const Call& call) const;
  // Fills in what `args` says of experts, sorted rows, tiles and splits.
  void launch(tw::gemm::Args args, void* workspace, Stream stream) const;

 private:
  Workload resized(int64_t rows, int64_t n, int64_t k, int gemms) const;
  size_t sorted_bytes(int64_t rows) const;
  int64_t row_tiles(int64_t rows) const;
  tw::gemm::SortedRows sorted_rows(int64_t rows, void* workspace) const;

  Device& device_;
  Workload workload_;
  TileShape tile_;
  GpuTiling::Launch launch_main_;
  SplitK split_k_;
  Function sort_{}, reduce_{};
  int chiplets_;
};

}  // namespace tilewright::gemm
