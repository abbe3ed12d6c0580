#include <cmath>
#include <initializer_list>
#include <limits>
#include <utility>

#include "capi/boundary.h"
#include "capi/handles.h"
#include "ops/attention/operands.h"
#include "ops/gemm/operands.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/moe/operands.h"
#include "ops/small/activation/operands.h"
#include "ops/small/convert_fp8/operands.h"
#include "ops/small/embedding/operands.h"
#include "ops/small/merge/operands.h"
#include "ops/small/quantize/operands.h"
#include "ops/small/rmsnorm/operands.h"
#include "ops/small/rope/operands.h"
#include "ops/small/route/operands.h"
#include "ops/small/sample/operands.h"
#include "ops/small/scale_add/operands.h"

namespace tilewright::capi {
namespace {

// A Call, and the views that it points to. It allocates only to throw.
class CallBuilder {
 public:
  CallBuilder(const Plan& plan, std::string_view function) : plan_(plan), function_(function) {}

  void set(std::initializer_list<std::pair<int, const tw_tensor*>> operands) {
    for (const auto& [position, given] : operands) {
      if (given == nullptr) continue;
      tensors_[position] = read_tensor(given, {function_, plan_.signature().operands[position].name});
      call_.operands[position] = &tensors_[position];
    }
  }

  void set_scalar(int position, std::string_view name, double value) {
    if (!(std::abs(value) <= std::numeric_limits<float>::max()))
      refuse(name, fmt::format("is {}; expected a finite float", value));
    call_.scalars[position] = static_cast<float>(value);
    // Zero would mean the default.
    if (value != 0 && call_.scalars[position] == 0) refuse(name, fmt::format("is {}, too small for a float", value));
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view fault) const {
    Argument{function_, name}.refuse(fault);
  }

  void launch(void* workspace, size_t workspace_bytes, Stream stream, const BadIndexReport& report) {
    call_.bad_indices = report.counts();
    call_.workspace = workspace;
    call_.workspace_bytes = workspace_bytes;
    call_.stream = stream;
    plan_.launch(call_);
  }

 private:
  const Plan& plan_;
  std::string_view function_;
  std::array<Tensor, kMaxOperands> tensors_;
  Call call_;
};

void fill(CallBuilder& call, const tw_attention_args& args) {
  using namespace attention;
  call.set({{kQ, args.q},
            {kK, args.k},
            {kV, args.v},
            {kOut, args.out},
            {kQStarts, args.q_starts},
            {kKvLens, args.kv_lens},
            {kBlockTable, args.block_table},
            {kKvStarts, args.kv_starts},
            {kSlots, args.slots},
            {kSinks, args.sinks},
            {kAlibi, args.alibi},
            {kKScale, args.k_scale},
            {kVScale, args.v_scale},
            {kLse, args.lse}});
  call.set_scalar(kSoftmaxScale, "softmax_scale", args.softmax_scale);
}

void fill(CallBuilder& call, const tw_merge_args& args) {
  using namespace merge;
  call.set({{kA, args.a}, {kALse, args.a_lse}, {kB, args.b}, {kBLse, args.b_lse}, {kOut, args.out}, {kLse, args.lse}});
}

void fill(CallBuilder& call, const tw_rope_args& args) {
  using namespace rope;
  call.set({{kQ, args.q},
            {kK, args.k},
            {kV, args.v},
            {kPositions, args.positions},
            {kCosSin, args.cos_sin},
            {kSlots, args.slots},
            {kKCache, args.k_cache},
            {kVCache, args.v_cache},
            {kKScale, args.k_scale},
            {kVScale, args.v_scale}});
}

void fill(CallBuilder& call, const tw_gemm_args& args) {
  using namespace gemm;
  call.set({{kA, args.a}, {kB, args.b}, {kAScales, args.a_scales}, {kBScales, args.b_scales}, {kOut, args.out}});
}

void fill(CallBuilder& call, const tw_grouped_gemm_args& args) {
  using namespace grouped_gemm;
  call.set({{kA, args.a},
            {kB, args.b},
            {kAScales, args.a_scales},
            {kBScales, args.b_scales},
            {kOut, args.out},
            {kRowExperts, args.row_experts},
            {kRowCounts, args.row_counts}});
}

void fill(CallBuilder& call, const tw_moe_args& args) {
  using namespace moe;
  call.set({{kX, args.x},
            {kLogits, args.logits},
            {kGate, args.gate},
            {kUp, args.up},
            {kDown, args.down},
            {kGateScales, args.gate_scales},
            {kUpScales, args.up_scales},
            {kDownScales, args.down_scales},
            {kExpertIds, args.expert_ids},
            {kExpertWeights, args.expert_weights},
            {kOut, args.out}});
}

void fill(CallBuilder& call, const tw_quantize_args& args) {
  using namespace quantize;
  call.set({{kX, args.x}, {kCodes, args.codes}, {kScales, args.scales}});
}

void fill(CallBuilder& call, const tw_convert_fp8_args& args) {
  using namespace convert_fp8;
  call.set({{kCodes, args.codes}, {kScales, args.scales}, {kOutCodes, args.out_codes}, {kOutScales, args.out_scales}});
}

void fill(CallBuilder& call, const tw_rmsnorm_args& args) {
  using namespace rmsnorm;
  call.set({{kX, args.x}, {kWeight, args.weight}, {kResidual, args.residual}, {kOut, args.out}});
  constexpr double kUsualEpsilon = 1e-6;
  if (args.epsilon < 0) call.refuse("epsilon", "is negative");
  call.set_scalar(kEpsilon, "epsilon", args.epsilon != 0 ? args.epsilon : kUsualEpsilon);
}

void fill(CallBuilder& call, const tw_activation_args& args) {
  using namespace activation;
  call.set({{kGate, args.gate}, {kUp, args.up}, {kOut, args.out}});
}

void fill(CallBuilder& call, const tw_scale_add_args& args) {
  using namespace scale_add;
  call.set({{kX, args.x}, {kScales, args.scales}, {kScaleIds, args.scale_ids}, {kY, args.y}, {kOut, args.out}});
}

void fill(CallBuilder& call, const tw_route_args& args) {
  using namespace route;
  call.set({{kLogits, args.logits},
            {kBias, args.bias},
            {kExpertIds, args.expert_ids},
            {kExpertWeights, args.expert_weights}});
  call.set_scalar(kScale, "scale", args.scale);
}

void fill(CallBuilder& call, const tw_embedding_args& args) {
  using namespace embedding;
  call.set({{kIds, args.ids}, {kTable, args.table}, {kOut, args.out}});
}

void fill(CallBuilder& call, const tw_sample_args& args) {
  using namespace sample;
  call.set({{kLogits, args.logits},
            {kTemperatures, args.temperatures},
            {kTopK, args.top_k},
            {kTopP, args.top_p},
            {kSeeds, args.seeds},
            {kPositions, args.positions},
            {kTokens, args.tokens},
            {kLogprobs, args.logprobs},
            {kMinP, args.min_p},
            {kPenalties, args.penalties},
            {kSlots, args.slots},
            {kBiases, args.biases},
            {kCounts, args.counts},
            {kTopCounts, args.top_counts},
            {kTopTokens, args.top_tokens},
            {kTopLogprobs, args.top_logprobs}});
}

// `function` is "tw_" and the name of its op.
template <class Args>
tw_status launch(std::string_view function, const tw_plan* handle, const Args* args, void* workspace,
                 size_t workspace_bytes, Stream stream) {
  return guarded([&] {
    const Plan& plan = dereference(handle, {function, "plan"}).plan;
    CallBuilder call(plan, function);
    if (plan.problem().op() != function.substr(std::strlen("tw_"))) call.refuse("plan", "is for " + handle->problem);
    fill(call, read_struct(args, {function, "args"}));
    call.launch(workspace, workspace_bytes, stream, *handle->report);
  });
}

}  // namespace
}  // namespace tilewright::capi

using tilewright::capi::launch;

tw_status tw_attention(const tw_plan* plan, const tw_attention_args* args, void* workspace, size_t workspace_bytes,
                       void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_decode(const tw_plan* plan, const tw_attention_args* args, void* workspace, size_t workspace_bytes,
                    void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_merge(const tw_plan* plan, const tw_merge_args* args, void* workspace, size_t workspace_bytes,
                   void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_rope(const tw_plan* plan, const tw_rope_args* args, void* workspace, size_t workspace_bytes,
                  void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_gemm(const tw_plan* plan, const tw_gemm_args* args, void* workspace, size_t workspace_bytes,
                  void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_grouped_gemm(const tw_plan* plan, const tw_grouped_gemm_args* args, void* workspace,
                          size_t workspace_bytes, void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_moe(const tw_plan* plan, const tw_moe_args* args, void* workspace, size_t workspace_bytes, void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_quantize(const tw_plan* plan, const tw_quantize_args* args, void* workspace, size_t workspace_bytes,
                      void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_convert_fp8(const tw_plan* plan, const tw_convert_fp8_args* args, void* workspace, size_t workspace_bytes,
                         void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_rmsnorm(const tw_plan* plan, const tw_rmsnorm_args* args, void* workspace, size_t workspace_bytes,
                     void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_activation(const tw_plan* plan, const tw_activation_args* args, void* workspace, size_t workspace_bytes,
                        void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_scale_add(const tw_plan* plan, const tw_scale_add_args* args, void* workspace, size_t workspace_bytes,
                       void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_route(const tw_plan* plan, const tw_route_args* args, void* workspace, size_t workspace_bytes,
                   void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_embedding(const tw_plan* plan, const tw_embedding_args* args, void* workspace, size_t workspace_bytes,
                       void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}

tw_status tw_sample(const tw_plan* plan, const tw_sample_args* args, void* workspace, size_t workspace_bytes,
                    void* stream) {
  return launch(__func__, plan, args, workspace, workspace_bytes, stream);
}
