#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ops/gemm/gpu/split_k.h"
#include "plan/call.h"

namespace tilewright::gemm {

// Launches products on any tier: it sorts rows by expert, splits K, and adds up the splits.
//
// The workspace holds the sorted rows, and then the partial sums.
class Product {
 public:
  static std::vector<KernelSource> sources(const GpuTiling& tiling, const Workload& workload, const Params& params,
                                           const Target& target);

  // Takes its functions off the front of `functions`.
  Product(const GpuTiling& tiling, const Workload& workload, const Params& params, Device& device,
          std::span<const Function>& functions);

  // For up to `rows` rows, of the workload's own N and K or of others.
  size_t workspace_bytes(int64_t rows) const;
  size_t workspace_bytes(int64_t rows, int64_t n, int64_t k, int products) const;

  // With kSortedGroups, this comes first, and serves every later product of these rows in this workspace. `ids` is
  // [rows], or a matrix whose entries count as the rows. The workload's experts start at id `first_expert`, of
  // `all_experts`.
  void sort(const Tensor& ids, int first_expert, int all_experts, void* workspace, const Call& call) const;
  // Fills in what `args` says of experts, sorted rows, tiles and splits.
  void multiply(tw::GemmArgs args, void* workspace, Stream stream) const;

 private:
  Workload resized(int64_t rows, int64_t n, int64_t k, int products) const;
  size_t sorted_bytes(int64_t rows) const;
  int64_t row_tiles(int64_t rows) const;
  tw::SortedRows sorted_rows(int64_t rows, void* workspace) const;
  void launch(tw::GemmArgs args, void* workspace, Stream stream) const;

  const GpuTiling& tiling_;
  Device& device_;
  Workload workload_;
  GpuTiling::Tile tile_;
  GpuTiling::Launch launch_main_;
  SplitRule splits_;
  Function sort_{}, add_splits_{};
  int chiplets_;
};

}  // namespace tilewright::gemm
