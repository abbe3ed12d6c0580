#include <algorithm>

#include "ops/common/arrival_counters.h"
#include "ops/gemm/gpu/row_sort.h"
#include "ops/gemm/matrices.h"
#include "ops/moe/batches.h"
#include "ops/moe/gpu/scratch.h"
#include "ops/moe/launchers.h"
#include "ops/small/quantize/spans.h"
#include "templates/moe/args.h"

// A layer is four launches: dispatch (route, sort and quantise), gate and up, down, and combine. With many tokens, a
// fifth finishes the sort. FP8 with scales over whole rows adds one, which quantises the activations. Scales by tensor
// wait for the routing, so x takes a launch too, and each of the two takes another if it is large. FP4
// activations add one to each GEMM.
namespace tilewright::moe {
namespace {

using gemm::bias_view;
using gemm::matrix_view;
using gemm::scale_view;

// Up to here, one block sorts in about the time that another launch would take.
constexpr int64_t kMaxLoneSortTokens = 256;
// A call that would need more goes in batches. Each then moves gigabytes, beside which its launches cost nothing.
constexpr int64_t kMaxScratchBytes = int64_t{4} << 30;
// Their waves loop over any further tokens.
constexpr int64_t kMaxRouterBlocksPerChunk = 256;

// Places among the other sources, and among the GEMMs.
enum Source : size_t { kDispatch, kSort, kCombine, kQuantizeRows };
enum Gemm : size_t { kGateAndUp, kDownProjection };

bool dispatch_quantizes_rows(const Shape& shape) { return shape.scales_rows() && shape.scaling != tw::Scaling::tensor; }

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, std::span<const Function> functions, const Shape& shape,
              std::span<const gemm::GpuGemm> gemms)
      : device_(device),
        dispatch_(functions[kDispatch]),
        combine_(functions[kCombine]),
        shape_(shape),
        sort_(device, functions[kSort], shape.local_experts, kMaxLoneSortTokens * shape.top_k),
        gate_and_up_(gemms[kGateAndUp]),
        down_(gemms[kDownProjection]),
        max_batch_tokens_(max_batch_tokens(shape, kMaxScratchBytes / GpuScratch(shape, 1, nullptr).bytes)) {
    if (shape.scales_rows()) quantize_rows_ = functions[kQuantizeRows];
  }

  size_t workspace_bytes(const Sizes& bounds) const override {
    const int64_t tokens = std::min(bounds[kTokens], max_batch_tokens_);
    const int64_t pairs = tokens * shape_.top_k;
    return GpuScratch(shape_, tokens, nullptr).bytes + counter_bytes() + sort_.workspace_bytes(pairs) +
           std::max(gate_and_up_.workspace_bytes(pairs), down_.workspace_bytes(pairs));
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    for_each_batch(call, sizes[kTokens], max_batch_tokens_,
                   [this](const Call& batch, int64_t tokens) { run_batch(batch, tokens); });
  }

 private:
  static size_t counter_bytes() { return arrival_counter_bytes(tw::gemm::kMaxSortChunks); }

  bool all_local() const { return shape_.router != Router::given && shape_.local_experts == shape_.experts; }
  tw::moe::LocalExperts local_experts() const { return {shape_.first_expert, shape_.local_experts}; }
  tw::View ids_unless_all_local(const Call& call) const {
    return {all_local() ? nullptr : call[kExpertIds].data, {call[kExpertIds].strides[0]}};
  }

  void run_batch(const Call& call, int64_t tokens) const {
    const GpuScratch scratch(shape_, tokens, call.workspace);
    std::byte* counters = static_cast<std::byte*>(call.workspace) + scratch.bytes;
    std::byte* counts = counters + counter_bytes();
    std::byte* of_gemms = counts + sort_.workspace_bytes(tokens * shape_.top_k);
    tw::gemm::ChunkedSortArgs chunked = sort_.chunked(
        gate_and_up_.sort_args(call[kExpertIds], shape_.first_expert, shape_.experts, of_gemms, call), counts);
    chunked.listed_rows = scratch.local_pairs;

    dispatch(call, tokens, scratch, chunked, counters);
    sort_.place(chunked, call.stream);
    if (shape_.scaling == tw::Scaling::tensor)
      quantize_rows(call, scratch, call[kX], scratch.x, {.expert_ids = ids_unless_all_local(call)});
    gate_and_up_.launch(gate_and_up_args(call, scratch), of_gemms, call.stream);
    if (shape_.scales_rows()) {
      quantize_rows(call, scratch, scratch.activations, scratch.down_input,
                    {.local_pairs = all_local() ? nullptr : scratch.local_pairs});
    }
    down_.launch(down_args(call, scratch), of_gemms, call.stream);
    combine(call, tokens, scratch);
  }

  void dispatch(const Call& call, int64_t tokens, const GpuScratch& scratch, const tw::gemm::ChunkedSortArgs& chunked,
                void* counters) const {
    tw::moe::DispatchArgs args{.chunked = chunked, .blocks_per_chunk = 1};
    if (shape_.router != Router::given) {
      const int waves = tw::gemm::kSortThreads / device_.info().target.wave_size;
      args.route = route_args(shape_, call, tokens);
      args.blocks_per_chunk =
          static_cast<int>(std::min(ceil_div(chunked.chunk_rows / shape_.top_k, waves), kMaxRouterBlocksPerChunk));
      args.arrivals = arrival_counters(counters);
    }
    int64_t blocks = int64_t{chunked.chunks} * args.blocks_per_chunk;
    if (shape_.scales_blocks()) {
      args.quantize = {matrix_view(call[kX]),
                       matrix_view(scratch.x.values),
                       scratch.x.made_scales.as<float>(),
                       static_cast<int>(tokens),
                       shape_.hidden,
                       tw::Divisor::of(static_cast<int>(shape_.up.k_blocks()))};
      blocks += ceil_div(scratch.x.made_scales.elements() * shape_.up.block,
                         int64_t{tw::gemm::kSortThreads} * tw::moe::kQuantizeRun);
    } else if (dispatch_quantizes_rows(shape_)) {
      args.spans = quantize::span_args(scratch.x.args_from(call[kX], shape_, call), tw::gemm::kSortThreads);
      blocks += args.spans.blocks;
    }
    device_.launch(dispatch_, blocks, &args, sizeof args, call.stream);
  }

  // `args` says which rows are in use.
  void quantize_rows(const Call& call, const GpuScratch& scratch, const Tensor& rows, const QuantizedInput& to,
                     tw::moe::QuantizeRowsArgs args) const {
    args.top_k = shape_.top_k;
    args.local = local_experts();
    const auto launch = [&](const tw::quantize::SpanArgs& spans) {
      args.spans = spans;
      device_.launch(quantize_rows_, spans.blocks, &args, sizeof args, call.stream);
    };
    quantize::for_each_span_launch(quantize::span_args(to.args_from(rows, shape_, call), tw::moe::kQuantizeRowsThreads),
                                   scratch.of_quantizer, launch);
  }

  tw::gemm::Args gate_and_up_args(const Call& call, const GpuScratch& scratch) const {
    return {.a = matrix_view(shape_.up.scaled() ? scratch.x.values : call[kX]),
            .b = matrix_view(call[kGate]),
            .out = matrix_view(shape_.scales_blocks() ? scratch.down_input.values : scratch.activations),
            .a_scales = scale_view(shape_.up.scaled() ? &scratch.x.scales(call) : call.operands[kXScale]),
            .b_scales = scale_view(call.operands[kGateScales]),
            .up = matrix_view(call[kUp]),
            .up_scales = scale_view(call.operands[kUpScales]),
            .bias = bias_view(call.operands[kGateBias]),
            .up_bias = bias_view(call.operands[kUpBias]),
            .out_scales = gemm::out_scale_view(shape_.scales_blocks() ? &scratch.down_input.made_scales : nullptr),
            .m = static_cast<int>(scratch.results.shape[0]),
            .n = shape_.inter,
            .k = shape_.hidden,
            .rows_per_input = tw::Divisor::of(shape_.top_k)};
  }

  tw::gemm::Args down_args(const Call& call, const GpuScratch& scratch) const {
    return {
        .a = matrix_view(shape_.up.scaled() ? scratch.down_input.values : scratch.activations),
        .b = matrix_view(call[kDown]),
        .out = matrix_view(scratch.results),
        .a_scales = scale_view(shape_.up.scaled() ? &scratch.down_input.scales(call) : call.operands[kDownInputScale]),
        .b_scales = scale_view(call.operands[kDownScales]),
        .bias = bias_view(call.operands[kDownBias]),
        .row_weights = {call.data<float>(kExpertWeights), call[kExpertWeights].strides[0],
                        tw::Divisor::of(shape_.top_k)},
        .row_counts = scratch.local_pairs,
        .m = static_cast<int>(scratch.results.shape[0]),
        .n = shape_.hidden,
        .k = shape_.inter};
  }

  void combine(const Call& call, int64_t tokens, const GpuScratch& scratch) const {
    const tw::moe::CombineArgs args{.results = matrix_view(scratch.results),
                                    .out = matrix_view(call[kOut]),
                                    .expert_ids = ids_unless_all_local(call),
                                    .tokens = static_cast<int>(tokens),
                                    .hidden = shape_.hidden,
                                    .top_k = shape_.top_k,
                                    .local = local_experts()};
    const int64_t items = tokens * ceil_div(shape_.hidden, int64_t{tw::moe::kCombineThreads} * tw::kRunLength);
    device_.launch(combine_, std::min<int64_t>(items, tw::kMaxBlocks), &args, sizeof args, call.stream);
  }

  Device& device_;
  Function dispatch_, combine_, quantize_rows_{};
  Shape shape_;
  gemm::RowSort sort_;
  gemm::GpuGemm gate_and_up_, down_;
  int64_t max_batch_tokens_;
};

}  // namespace

std::vector<KernelSource> other_sources(const Problem& problem, const Target& target) {
  const Shape shape(problem, target);
  Spec rows;
  rows.type("X", shape.x_dtype).type("Operand", shape.up.dtype);
  rows.integer("kAlign", std::max(shape.up.align, size_of(shape.x_dtype)));
  Spec dispatch = rows;
  dispatch.type("Logit", shape.logits_dtype);
  dispatch.integer("kScaleBlock", shape.up.scale_block()).flag("kPow2", shape.scales_blocks() && shape.up.pow2);
  dispatch.flag("kQuantizesRows", dispatch_quantizes_rows(shape)).integer("kMaxExperts", gemm::kMaxExperts);
  dispatch.flag("kRoutes", shape.router != Router::given).flag("kSigmoid", shape.router == Router::sigmoid);
  std::vector<KernelSource> sources{{"moe_dispatch", "templates/moe/dispatch.h", "moe::DispatchKernel", dispatch,
                                     tw::gemm::kSortThreads, tw::moe::dispatch_shared_bytes(gemm::kMaxExperts)},
                                    gemm::RowSort::source(),
                                    {"moe_combine", "templates/moe/combine.h", "moe::CombineKernel",
                                     Spec().type("T", shape.x_dtype), tw::moe::kCombineThreads}};
  if (shape.scales_rows()) {
    sources.push_back({"moe_quantize", "templates/moe/quantize_rows.h", "moe::QuantizeRowsKernel", rows,
                       tw::moe::kQuantizeRowsThreads, tw::kReductionBytes});
  }
  return sources;
}

std::unique_ptr<Launcher> gpu_launcher(const Problem& problem, std::span<const gemm::GpuGemm> gemms, Device& device,
                                       std::span<const Function> functions) {
  return std::make_unique<GpuLauncher>(device, functions, Shape(problem, device.info().target), gemms);
}

}  // namespace tilewright::moe
