#include "ops/attention/gpu_launcher.h"

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"
#include "ops/attention/operands.h"

namespace tilewright::attention {
namespace {

constexpr int64_t kMostSplits = 256;

tw::CacheView cache_view(const Tensor& tensor) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.strides[0] * element, tensor.strides[1] * element, tensor.strides[2] * element};
}

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, Shape shape, std::optional<RaggedPass> ragged, std::optional<DecodePass> decode)
      : device_(device),
        shape_(std::move(shape)),
        ragged_(ragged),
        decode_(decode),
        q_len_(std::max(shape_.decode_q_len, 1)),
        page_(tw::Divisor::of(shape_.page)),
        group_(tw::Divisor::of(shape_.group())) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    if (!decode_ || most_splits_in_all() < 2) return 0;
    const int64_t splits_in_all = std::min(most_splits_in_all(), bounds[kSequences] * kMostSplits);
    return partial_rows(splits_in_all) * (shape_.v_dim + 1) * sizeof(float);
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    if (sizes[kSequences] == 0) return;
    tw::AttentionArgs args = arguments(call, sizes);
    if (ragged_) launch_ragged(args, call);
    if (decode_) launch_decode(args, call);
  }

 private:
  int64_t decode_row_tiles() const { return ceil_div(int64_t{q_len_} * shape_.group(), decode_->tile_rows); }
  // Sequences times splits, wherever keys are split at all.
  int64_t most_splits_in_all() const { return decode_->wanted_blocks / (shape_.kv_heads * decode_row_tiles()); }
  int64_t partial_rows(int64_t splits_in_all) const { return splits_in_all * q_len_ * shape_.heads; }

  void launch_ragged(tw::AttentionArgs& args, const Call& call) const {
    args.schedule = decode_ ? tw::kRaggedExceptSingle : tw::kRagged;
    args.row_tiles = tw::first_ragged_tile(args.batch.sequences, args.batch.tokens, shape_.group(), ragged_->tile_rows);
    device_.launch(ragged_->attend, int64_t{args.row_tiles} * args.kv_heads, &args, sizeof args, call.stream);
  }

  void launch_decode(tw::AttentionArgs& args, const Call& call) const {
    // The lengths are on the device, so the host goes by how many keys the index has room for.
    const int64_t sequences = args.batch.sequences;
    const int64_t room = int64_t{args.batch.index_entries} * (shape_.slots ? 1 : shape_.page);
    const int64_t splits =
        std::clamp<int64_t>(std::min(most_splits_in_all() / sequences, room / decode_->split_keys), 1, kMostSplits);
    args.schedule = tw::kUniform;
    args.row_tiles = static_cast<int>(decode_row_tiles());
    if (splits > 1) {
      auto* values = static_cast<float*>(call.workspace);
      args.partials = {values, values + partial_rows(sequences * splits) * shape_.v_dim, static_cast<int>(splits),
                       static_cast<int>(decode_->split_keys)};
    }
    device_.launch(decode_->attend, sequences * splits * args.row_tiles * args.kv_heads, &args, sizeof args,
                   call.stream);
    if (splits > 1) device_.launch(decode_->merge, partial_rows(sequences), &args, sizeof args, call.stream);
  }

  tw::AttentionArgs arguments(const Call& call, const Sizes& sizes) const {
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
                      .q_len = q_len_},
            .partials = {.splits = 1},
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
            .softcap = shape_.softcap};
  }

  Device& device_;
  Shape shape_;
  std::optional<RaggedPass> ragged_;
  std::optional<DecodePass> decode_;
  int q_len_;
  tw::Divisor page_, group_;
};

}  // namespace

std::unique_ptr<Launcher> make_gpu_launcher(Device& device, const Shape& shape, std::optional<RaggedPass> ragged,
                                            std::optional<DecodePass> decode) {
  return std::make_unique<GpuLauncher>(device, shape, ragged, decode);
}

tw::HeadView head_view(const Tensor& tensor) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.strides[0] * element, tensor.strides[1] * element};
}

tw::LseView lse_view(const Tensor* tensor) {
  return tensor == nullptr ? tw::LseView{} : tw::LseView{tensor->as<float>(), tensor->strides[0]};
}

}  // namespace tilewright::attention
