// What the generic calls and the C++ wrapper make of the formats other than block FP8.

#include <memory>

#include "tests/capi/array.h"
#include "tests/support/environment.h"

namespace tilewright::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Derived = std::unique_ptr<const tw_derived, void (*)(const tw_derived*)>;

template <class Args>
Derived derive(const char* settings, Args args) {
  const tw_derived* derived = nullptr;
  check(tw_derive(Device("cpu").get(), detail::op_of(args), settings, detail::sized(args), &derived));
  return {derived, tw_derived_destroy};
}

TEST(Formats, DeriveLaysOutWhatRepackWrites) {
  const Array values(TW_INT32, {3, 256, 5}), scales(TW_FP16, {3, 2, 40}), zeros(TW_INT32, {3, 2, 5});
  const Derived derived =
      derive("layout=awq", tw_repack_args{.values = values, .scales = scales, .zero_points = zeros});
  EXPECT_STREQ(derived->problem, "repack:n=40,k=256,zeros=1,dtype=fp16,experts=3,layout=awq");
  // 16 rows of 128 bytes, with two scales and zero points each, in whole cache lines.
  const tw_tensor& out = *derived->tensors[derived->positions - 1];
  EXPECT_THAT(std::vector(out.shape, out.shape + out.rank), ElementsAre(3, 3, 2176));
  EXPECT_EQ(out.dtype, TW_UINT8);

  const Plan plan = Device("cpu").prepare(derived->problem);
  EXPECT_THAT(plan.shape("out"), ElementsAre(3, 3, 2176));
  EXPECT_THAT(test::error_of([&] { plan.shape("row_scales"); }), HasSubstr("there is none of that name in repack:"));
  EXPECT_EQ(tw_plan_shape(plan.get(), "out", nullptr, nullptr), TW_ERROR_INVALID_ARGUMENT);
}

TEST(Formats, DeriveHoldsPackedWeightsToTheirKeys) {
  const Array a(TW_FP16, {2, 64}), b(TW_UINT8, {2, 576}), out(TW_FP16, {2, 20});
  const auto line = [&](const char* settings, const tw_tensor* given_out) {
    return std::string(derive(settings, tw_gemm_args{.a = a, .b = b, .out = given_out})->problem);
  };
  EXPECT_EQ(line("weights=mxfp4", out), "gemm:m=2,n=20,k=64,weights=mxfp4,dtype=fp16,out_dtype=fp16");
  EXPECT_EQ(line("weights=mxfp4,n=20", nullptr), line("weights=mxfp4", out));
  EXPECT_THAT(test::error_of([&] { line("weights=mxfp4", nullptr); }), HasSubstr("n is needed for the shape of b"));
  EXPECT_THAT(test::error_of([&] { line("weights=nvfp4", out); }), HasSubstr("its panel_bytes must be 640"));
  EXPECT_THAT(test::error_of([&] { line("", out); }), HasSubstr("b is uint8; expected"));
}

TEST(Formats, DeriveTakesStaticScalesFromTheirPresence) {
  const Array x(TW_BF16, {2, 16}), w(TW_E4M3FN, {1, 16, 16}), scales(TW_FP32, {1, 1, 1}), given(TW_FP32, {1, 1});
  const Array logits(TW_FP32, {2, 1});
  const tw_moe_args args{.x = x,
                         .logits = logits,
                         .gate = w,
                         .up = w,
                         .down = w,
                         .gate_scales = scales,
                         .up_scales = scales,
                         .down_scales = scales,
                         .x_scale = given,
                         .down_input_scale = given};
  EXPECT_THAT(derive("weights=fp8_tensor,top_k=1", args)->problem, HasSubstr("activations=static"));
  EXPECT_THAT(derive("", tw_quantize_args{.x = x, .given_scale = given})->problem, HasSubstr("granularity=static"));
}

TEST(Formats, DescribeSaysWhenADefaultDependsOnTheWeights) {
  size_t i = 0;
  while (tw_op_parameter("gemm", i)->name != std::string("dtype")) ++i;
  EXPECT_STREQ(tw_op_parameter("gemm", i)->fallback, "fp8");
  EXPECT_THAT(tw_op_parameter("gemm", i)->other_fallbacks, HasSubstr("weights=int4:bf16 weights=mxfp4:bf16"));
}

TEST(Formats, RepackAllocatesNothingAndTakesItsAlignmentFromTheTensors) {
  Array bytes(TW_UINT8, {17}, {0x9a});
  const Tensor values(bytes.data() + 1, TW_UINT8, {1, 16});
  const Array scales(TW_BF16, {1, 1}, {0.5}), packed(TW_UINT8, {1, 320});
  const tw_repack_args args{.values = &values, .scales = scales, .out = packed};
  const Device device("cpu");
  const Plan plan = device.prepare_for("repack:n=1,k=32,group=32", args);
  EXPECT_THAT(plan.problem(), HasSubstr("align=1"));
  const int before = allocations;
  plan.launch(args);
  EXPECT_EQ(allocations, before);

  const Array a(TW_BF16, {1, 32}, {1, 10}), out(TW_FP32, {1, 1});
  const tw_gemm_args product{.a = a, .b = packed, .out = out};
  const Plan gemm = device.prepare_for("gemm:m=1,n=1,k=32,weights=int4,group=32", product);
  std::vector<std::byte> workspace(gemm.workspace_bytes());
  gemm.launch(product, {workspace.data(), workspace.size()});
  EXPECT_THAT(out.values(), ElementsAre(16 * 0.5 * (1 * (0xa - 8) + 10 * (0x9 - 8))));
}

}  // namespace
}  // namespace tilewright::api
