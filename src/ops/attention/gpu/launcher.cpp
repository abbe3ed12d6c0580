#include "ops/attention/gpu/launcher.h"

#include <algorithm>
#include <utility>

#include "ops/attention/operands.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

using tw::attention::AttentionArgs;
using tw::attention::KvSplit;
using tw::attention::Schedule;

tw::attention::CacheView cache_view(const Tensor& tensor) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.strides[0] * element, tensor.strides[1] * element, tensor.strides[2] * element};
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

  size_t workspace_bytes(const Sizes& bounds) const override {
    if (!decode_) return 0;
    size_t max = 0;
    for (int q_len = shape_.is_decode() ? decode_->q_len : 1; q_len <= decode_->q_len; ++q_len) {
      max = std::max(max, bytes_for(policy(q_len).largest(bounds[kSequences]), q_len));
    }
    return max;
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    if (sizes[kSequences] == 0) return;
    AttentionArgs args = arguments(call, sizes);
    const bool all_short = decode_ && args.batch.tokens <= args.batch.q_len;
    if (ragged_ && !all_short) launch_ragged(args, call);
    if (decode_) launch_decode(args, call);
  }

 private:
  int decode_row_tiles(int q_len) const {
    return static_cast<int>(ceil_div(int64_t{q_len} * shape_.group(), decode_->main.tile_rows));
  }
  SplitPolicy policy(int q_len) const {
    SplitPolicy result = decode_->policy;
    result.blocks_per_split = int64_t{shape_.kv_heads} * decode_row_tiles(q_len);
    return result;
  }

  // The workspace holds the plan, the partial outputs and their log-sum-exps, in that order.
  int64_t partial_rows(const SplitChoice& choice, int q_len) const { return choice.partial * q_len * shape_.heads; }
  size_t bytes_for(const SplitChoice& choice, int q_len) const {
    return choice.planned() * sizeof(KvSplit) + partial_rows(choice, q_len) * (shape_.v_dim + 1) * sizeof(float);
  }

  // The lengths are on the device, so the host goes by how many keys the index has room for, and the mask lets through.
  int64_t max_keys(const tw::attention::Batch& batch) const {
    int64_t keys = int64_t{batch.index_entries} * (shape_.slots ? 1 : shape_.page);
    for (const int reach : {shape_.window, shape_.chunk}) {
      if (reach != 0) keys = std::min(keys, int64_t{reach} + batch.q_len - 1);
    }
    return keys;
  }

  void launch_ragged(AttentionArgs& args, const Call& call) const {
    args.schedule = decode_ ? Schedule::ragged_except_decode : Schedule::ragged;
    args.row_tiles =
        tw::attention::first_ragged_tile(args.batch.sequences, args.batch.tokens, shape_.group(), ragged_->tile_rows);
    ragged_->launch(args, int64_t{args.row_tiles} * args.kv_heads, call.stream);
  }

  void launch_decode(AttentionArgs& args, const Call& call) const {
    const int q_len = args.batch.q_len;
    const SplitChoice choice = policy(q_len).choose(args.batch.sequences, max_keys(args.batch));
    const int64_t rows = partial_rows(choice, q_len);
    auto* plan = static_cast<KvSplit*>(call.workspace);
    auto* partial_out = reinterpret_cast<float*>(plan + choice.planned());
    args.schedule = Schedule::decode;
    args.row_tiles = decode_row_tiles(q_len);
    args.split_kv = {.plan = choice.target_splits != 0 ? plan : nullptr,
                     .splits = static_cast<int>(choice.splits),
                     .target_splits = static_cast<int>(choice.target_splits),
                     .max_per_sequence = static_cast<int>(choice.max_per_sequence),
                     .min_keys = static_cast<int>(decode_->policy.min_keys),
                     .partial_out = partial_out,
                     .partial_lse = partial_out + rows * shape_.v_dim};
    if (choice.target_splits != 0) device_.launch(decode_->plan, 1, &args, sizeof args, call.stream);
    decode_->main.launch(args, choice.splits * args.row_tiles * args.kv_heads, call.stream);
    if (rows == 0) return;
    const int waves = tw::attention::kMergeSplitsThreads / device_.info().target.wave_size;
    device_.launch(decode_->merge, choice.partial * ceil_div(int64_t{q_len} * shape_.heads, waves), &args, sizeof args,
                   call.stream);
  }

  AttentionArgs arguments(const Call& call, const Sizes& sizes) const {
    const Tensor& index = call[shape_.slots ? kSlots : kBlockTable];
    return {.q = head_view(call[kQ]),
            .out = head_view(call[kOut]),
            .lse = lse_view(call.operands[kLse]),
            .k = cache_view(call[kK]),
            .v = cache_view(call[shape_.v_in_k ? kK : kV]),
            .batch = {.q_starts = call.data<int>(kQStarts),
                      .kv_lens = call.data<int>(kKvLens),
                      .kv_starts = call.data<int>(kKvStarts),
                      .index = index.data,
                      .table_stride = index.strides[0],
                      .index_entries = static_cast<int>(sizes[kIndexEntries]),
                      .tokens = static_cast<int>(sizes[kTokens]),
                      .sequences = static_cast<int>(sizes[kSequences]),
                      .q_len = decode_ ? static_cast<int>(std::min<int64_t>(decode_->q_len, sizes[kTokens])) : 0},
            .sinks = call.data<float>(kSinks),
            .alibi = call.data<float>(kAlibi),
            .k_scale = call.data<float>(kKScale),
            .v_scale = call.data<float>(shape_.v_in_k ? kKScale : kVScale),
            .page = page_,
            .group = group_,
            .pages = static_cast<int>(sizes[kPages]),
            .kv_heads = shape_.kv_heads,
            .mask = shape_.mask(),
            .softmax_scale = shape_.softmax_scale(call),
            .softcap = shape_.softcap,
            .chiplets = chiplets_of(device_.info()),
            .bad_indices = call.bad_indices};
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
