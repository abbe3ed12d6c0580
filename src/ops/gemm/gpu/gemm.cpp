#include "ops/gemm/gpu/gemm.h"

namespace tilewright::gemm {
namespace {

Function take_first(std::span<const Function>& functions) {
  const Function first = functions.front();
  functions = functions.subspan(1);
  return first;
}

}  // namespace

std::vector<KernelSource> GpuGemm::sources(const GpuTiling& tiling, const Workload& workload, const Params& params,
                                           const Target& target) {
  std::vector<KernelSource> sources{tiling.source(workload, params, target)};
  if (workload.grouping == tw::gemm::kSortedGroups) {
    sources.push_back({"sort_rows", "templates/gemm/sort_rows.h", "gemm::SortRowsKernel", Spec(),
                       tw::gemm::kSortThreads, tw::gemm::sort_rows_shared_bytes(kMaxExperts)});
  }
  if (SplitK::is_enabled(workload.shape, tiling.tile(params, target))) {
    sources.push_back({"add_splits", "templates/gemm/split_k.h", "gemm::SplitKReduceKernel",
                       Spec().type("Out", workload.shape.out_dtype).integer("kGrouping", workload.grouping),
                       tw::gemm::kReduceThreads});
  }
  return sources;
}

GpuGemm::GpuGemm(const GpuTiling& tiling, const Workload& workload, const Params& params, Device& device,
                 std::span<const Function>& functions)
    : device_(device),
      workload_(workload),
      tile_(tiling.tile(params, device.info().target)),
      launch_main_(tiling.bind(workload, params, device, take_first(functions))),
      split_k_(workload.shape, tile_, device.info().compute_units),
      chiplets_(chiplets_of(device.info())) {
  if (workload.grouping == tw::gemm::kSortedGroups) sort_ = take_first(functions);
  if (SplitK::is_enabled(workload.shape, tile_)) reduce_ = take_first(functions);
}

size_t GpuGemm::workspace_bytes(int64_t rows) const {
  return workspace_bytes(rows, workload_.shape.n, workload_.shape.k, workload_.gemms);
}

size_t GpuGemm::workspace_bytes(int64_t rows, int64_t n, int64_t k, int gemms) const {
  return sorted_bytes(rows) + split_k_.workspace_bytes(resized(rows, n, k, gemms));
}

void GpuGemm::sort(const Tensor& ids, int first_expert, int all_experts, void* workspace, const Call& call) const {
  const tw::gemm::SortRowsArgs args{.expert_ids = ids.as<int>(),
                                    .id_stride = ids.strides[0],
                                    .sorted = sorted_rows(ids.elements(), workspace),
                                    .rows = static_cast<int>(ids.elements()),
                                    .ids_per_run = static_cast<int>(ids.shape[ids.rank - 1]),
                                    .first_expert = first_expert,
                                    .experts = workload_.experts,
                                    .tile_rows = tile_.m,
                                    .row_tiles = static_cast<int>(row_tiles(ids.elements())),
                                    .all_experts = all_experts,
                                    .bad_indices = call.bad_indices};
  device_.launch(sort_, 1, &args, sizeof args, call.stream);
}

void GpuGemm::launch(tw::gemm::Args args, void* workspace, Stream stream) const {
  const Workload workload = resized(args.m, args.n, args.k, args.gemms());
  if (workload.grouping == tw::gemm::kSortedGroups) args.sorted = sorted_rows(args.m, workspace);
  args.experts = workload.experts;
  args.row_tiles = static_cast<int>(workload.row_tiles(tile_.m));
  args.column_tiles = static_cast<int>(ceil_div(args.n, tile_.n));
  args.chiplets = chiplets_;
  const SplitK::Splits splits = split_k_.splits(workload);
  args.splits = {splits.count, splits.length};
  if (splits.count == 1) return launch_main_(args, stream);

  args.splits.second_offset = static_cast<int>(SplitK::row_bytes(args.n));
  const int64_t pitch = workload.gemms * SplitK::row_bytes(args.n);
  args.splits.partials = {static_cast<char*>(workspace) + sorted_bytes(args.m), workload.all_rows() * pitch, pitch};
  launch_main_(args, stream);
  device_.launch(reduce_, workload.all_rows() * workload.gemms * tw::gemm::reduce_blocks_per_row(args.n), &args,
                 sizeof args, stream);
}

Workload GpuGemm::resized(int64_t rows, int64_t n, int64_t k, int gemms) const {
  Workload workload = workload_;
  workload.rows = rows;
  workload.shape.n = n;
  workload.shape.k = k;
  workload.gemms = gemms;
  return workload;
}

int64_t GpuGemm::row_tiles(int64_t rows) const {
  Workload workload = workload_;
  workload.rows = rows;
  return workload.row_tiles(tile_.m);
}

size_t GpuGemm::sorted_bytes(int64_t rows) const {
  if (workload_.grouping != tw::gemm::kSortedGroups) return 0;
  return row_tiles(rows) * sizeof(tw::gemm::RowTile) +
         round_up((rows + 1) * size_of(DType::int32), kWorkspaceAlignment);
}

tw::gemm::SortedRows GpuGemm::sorted_rows(int64_t rows, void* workspace) const {
  auto* tiles = static_cast<tw::gemm::RowTile*>(workspace);
  int* used_rows = reinterpret_cast<int*>(tiles + row_tiles(rows));
  return {tiles, used_rows + 1, used_rows};
}

}  // namespace tilewright::gemm
