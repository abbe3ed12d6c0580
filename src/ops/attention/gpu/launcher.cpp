#include "ops/attention/gpu/launcher.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "ops/attention/operands.h"
#include "ops/common/arrival_counters.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

using tw::attention::AttentionArgs;
using tw::attention::Schedule;
using tw::attention::SplitKvArgs;

tw::attention::CacheView cache_view(const Tensor& tensor, const Tensor* new_rows) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.strides[0] * element, tensor.strides[1] * element, tensor.strides[2] * element,
          new_rows != nullptr ? head_view(*new_rows) : tw::attention::HeadView{}};
}

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, Shape shape, std::optional<Pass> ragged, std::optional<DecodePass> decode)
      : device_(device),
        shape_(std::move(shape)),
        ragged_(std::move(ragged)),
        decode_(std::move(decode)),
        page_(tw::Divisor::of(shape_.page)),
        group_(tw::Divisor::of(shape_.group())) {}

  size_t workspace_bytes(const Sizes& bounds) const override { return workspace_for(bounds).bytes; }

  void launch(const Call& call, const Sizes& sizes) const override {
    if (sizes[kSequences] == 0 || sizes[kTokens] == 0) return;
    AttentionArgs args = arguments(call, sizes);
    const Workspace workspace = workspace_for(sizes);
    if (shape_.quantizes()) stage_output(args, call, workspace);
    const tw::attention::Batch& batch = args.batch;
    const bool all_short = decode_ && (batch.q_starts == nullptr ? batch.tokens_each : batch.tokens) <= batch.q_len;
    if (ragged_ && !all_short) launch_ragged(args, call);
    if (decode_ && batch.tokens_each <= batch.q_len) launch_decode(args, call, workspace);
  }

 private:
  // Where its parts start.
  struct Workspace {
    size_t split_counters = 0, partial_lse = 0, partial_out = 0;
    size_t tile_counters = 0, staged_out = 0;
    size_t bytes = 0;

    size_t add(int64_t more) { return std::exchange(bytes, bytes + round_up(more, kWorkspaceAlignment)); }
  };

  Workspace workspace_for(const Sizes& sizes) const {
    constexpr int64_t kFloatBytes = sizeof(float);
    Workspace workspace;
    if (decode_ && decode_->policy) {
      const int64_t workers = decode_->policy->max_workers();
      const int64_t rows = workers * decode_->policy->slot_rows(decode_->q_len);
      workspace.split_counters = workspace.add(static_cast<int64_t>(arrival_counter_bytes(workers)));
      workspace.partial_lse = workspace.add(rows * SplitKvArgs::kLsesEach * kFloatBytes);
      workspace.partial_out = workspace.add(rows * SplitKvArgs::kSlotsEach * shape_.v_dim * kFloatBytes);
    }
    if (shape_.quantizes()) {
      const int tile_rows =
          std::min(ragged_ ? ragged_->tile_rows : INT_MAX, decode_ ? decode_->main.tile_rows : INT_MAX);
      workspace.tile_counters = workspace.add(
          static_cast<int64_t>(arrival_counter_bytes(ragged_tiles(sizes[kSequences], sizes[kTokens], tile_rows))));
      workspace.staged_out = workspace.add(sizes[kTokens] * staged_token_bytes());
    }
    return workspace;
  }

  int64_t staged_token_bytes() const { return int64_t{shape_.heads} * shape_.v_dim * size_of(shape_.dtype); }

  int ragged_tiles(int64_t sequences, int64_t tokens, int tile_rows) const {
    return tw::attention::first_ragged_tile(static_cast<int>(sequences), static_cast<int>(tokens),
                                            shape_.token_rows(tile_rows), tile_rows);
  }

  void stage_output(AttentionArgs& args, const Call& call, const Workspace& workspace) const {
    auto* memory = static_cast<char*>(call.workspace);
    const Tensor& scales = call[kOutScales];
    args.quantized = {.out = args.out,
                      .scales = scales.as<float>(),
                      .token_stride = scales.strides[0],
                      .block_stride = scales.strides[1],
                      .counters = arrival_counters(memory + workspace.tile_counters)};
    args.out = {memory + workspace.staged_out, staged_token_bytes(), int64_t{shape_.v_dim} * size_of(shape_.dtype)};
  }

  // The lengths are on the device, so the host goes by how many keys the index has room for, and the mask lets through.
  int64_t max_keys(const tw::attention::Batch& batch) const {
    int64_t keys = std::min(int64_t{batch.index_entries} * shape_.keys_of_entry() + (shape_.new_keys ? batch.q_len : 0),
                            kLargestSize);
    if (shape_.is_sparse()) return shape_.chosen_of(keys);
    for (const int reach : {shape_.window, shape_.chunk}) {
      if (reach != 0) keys = std::min(keys, int64_t{reach} + batch.q_len - 1);
    }
    return keys;
  }

  static void launch_numbered(const Pass& pass, AttentionArgs& args, int64_t row_tiles, Stream stream) {
    args.work_items = static_cast<int>(row_tiles * args.kv_heads);
    args.blocks = static_cast<int>(std::min(row_tiles * args.kv_heads, pass.max_blocks));
    pass.launch(args, stream);
  }

  void launch_ragged(AttentionArgs& args, const Call& call) const {
    args.schedule = decode_ ? Schedule::ragged_except_decode : Schedule::ragged;
    args.sparse = sparse_arguments(call, ragged_->tile_rows);
    args.row_tiles = ragged_tiles(args.batch.sequences, args.batch.tokens, ragged_->tile_rows);
    launch_numbered(*ragged_, args, args.row_tiles, call.stream);
  }

  void launch_decode(AttentionArgs& args, const Call& call, const Workspace& workspace) const {
    const tw::attention::Batch& batch = args.batch;
    args.schedule = Schedule::decode;
    const int tile_rows = decode_->main.tile_rows;
    args.sparse = sparse_arguments(call, tile_rows);
    args.row_tiles = static_cast<int>(ceil_div(int64_t{batch.q_len} * shape_.token_rows(tile_rows), tile_rows));
    SplitKvArgs& split_kv = args.split_kv;
    if (decode_->policy)
      split_kv = decode_->policy->choose({batch.sequences, batch.tokens, batch.q_len, max_keys(batch)});
    if (split_kv.runs.teams == 0) {
      return launch_numbered(decode_->main, args, int64_t{batch.sequences} * args.row_tiles, call.stream);
    }
    auto* memory = static_cast<char*>(call.workspace);
    split_kv.partial_out = reinterpret_cast<float*>(memory + workspace.partial_out);
    split_kv.partial_lse = reinterpret_cast<float*>(memory + workspace.partial_lse);
    split_kv.counters = arrival_counters(memory + workspace.split_counters);
    args.blocks = split_kv.runs.teams * split_kv.team.value;
    decode_->main.launch(args, call.stream);
  }

  tw::attention::SparseArgs sparse_arguments(const Call& call, int tile_rows) const {
    if (!shape_.is_sparse()) return {};
    return {.indices = call.data<int>(kIndices),
            .token_stride = call[kIndices].strides[0],
            .top = shape_.top,
            .token_rows = tw::Divisor::of(shape_.token_rows(tile_rows))};
  }

  AttentionArgs arguments(const Call& call, const Sizes& sizes) const {
    const Tensor* index = call.operands[shape_.has_slots() ? kSlots : kBlockTable];
    return {
        .q = head_view(call[kQ]),
        .out = head_view(call[kOut]),
        .lse = lse_view(call.operands[kLse]),
        .k = cache_view(shape_.as_pages(call[kK]), call.operands[kKNew]),
        .v = cache_view(shape_.as_pages(call[shape_.v_in_k ? kK : kV]), call.operands[shape_.v_in_k ? kKNew : kVNew]),
        .batch = {.q_starts = call.data<int>(kQStarts),
                  .kv_lens = call.data<int>(kKvLens),
                  .kv_starts = call.data<int>(kKvStarts),
                  .index = index != nullptr ? index->data : nullptr,
                  .table_stride = index != nullptr ? index->strides[0] : 0,
                  .index_entries = static_cast<int>(sizes[kIndexEntries]),
                  .tokens = static_cast<int>(sizes[kTokens]),
                  .sequences = static_cast<int>(sizes[kSequences]),
                  .tokens_each = shape_.tokens_each(sizes),
                  .q_len = decode_ ? static_cast<int>(std::min<int64_t>(decode_->q_len, sizes[kTokens])) : 0},
        .sinks = call.data<float>(kSinks),
        .alibi = call.data<float>(kAlibi),
        .k_scale = call.data<float>(kKScale),
        .v_scale = call.data<float>(shape_.v_in_k ? kKScale : kVScale),
        .page = page_,
        .group = group_,
        .pages = static_cast<int>(shape_.as_pages(call[kK]).shape[0]),
        .kv_heads = shape_.kv_heads,
        .mask = shape_.mask(),
        .softmax_scale = shape_.softmax_scale(call),
        .softcap = shape_.softcap,
        .chiplets = chiplets_of(device_.info()),
        .bad_indices = call.bad_indices,
        .token_mask = token_mask_of(call),
        .alibi_stride = alibi_stride_of(call)};
  }

  Device& device_;
  Shape shape_;
  std::optional<Pass> ragged_;
  std::optional<DecodePass> decode_;
  tw::Divisor page_, group_;
};

}  // namespace

std::unique_ptr<Launcher> make_gpu_launcher(Device& device, const Shape& shape, std::optional<Pass> ragged,
                                            std::optional<DecodePass> decode) {
  return std::make_unique<GpuLauncher>(device, shape, std::move(ragged), std::move(decode));
}

tw::attention::HeadView head_view(const Tensor& tensor) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.strides[0] * element, tensor.strides[1] * element};
}

tw::attention::LseView lse_view(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->as<float>(), tensor->strides[0]};
}

}  // namespace tilewright::attention
