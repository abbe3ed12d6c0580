// The calls that take any op by name: describe, derive and launch.

#include <map>
#include <memory>

#include "tests/capi/array.h"
#include "tests/support/environment.h"

namespace tilewright::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Derived = std::unique_ptr<const tw_derived, void (*)(const tw_derived*)>;
using Tensors = std::map<std::string, Tensor>;

int position_of(const char* op, const std::string& name) {
  for (size_t i = 0; const tw_parameter* parameter = tw_op_parameter(op, i); ++i) {
    if (parameter->name == name) return parameter->position;
  }
  throw std::invalid_argument(name);
}

std::vector<tw_arg> args_of(const char* op, const Tensors& tensors) {
  std::vector<tw_arg> args(24);
  args[0].struct_size = args.size() * sizeof(tw_arg);
  for (const auto& [name, tensor] : tensors) args[position_of(op, name)].tensor = &tensor;
  return args;
}

Derived derive(const char* op, const char* settings, const Tensors& tensors) {
  const tw_derived* derived = nullptr;
  check(tw_derive(Device("cpu").get(), op, settings, args_of(op, tensors).data(), &derived));
  return {derived, tw_derived_destroy};
}

std::string line_of(const char* op, const char* settings, const Tensors& tensors) {
  return derive(op, settings, tensors)->problem;
}

// Deriving reads no memory.
Tensor of(tw_dtype dtype, std::initializer_list<int64_t> shape, std::initializer_list<int64_t> strides = {}) {
  return {nullptr, dtype, shape, strides};
}

TEST(Describe, GivesEachFormScalarSizeAndKey) {
  std::vector<std::string> lines;
  for (size_t i = 0; const tw_parameter* each = tw_op_parameter("route", i); ++i) {
    lines.push_back(testing::PrintToString(each->kind) + ' ' + std::to_string(each->position) + ' ' + each->name + '|' +
                    each->type + '|' + each->shape + '|' + each->condition + '|' + each->fallback + '|' +
                    each->choices);
  }
  EXPECT_THAT(lines, testing::IsSupersetOf({"1 2 bias|fp32|experts|bias=1||", "2 3 expert_ids|int32|tokens top_k|||",
                                            "4 5 scale||||1|", "5 0 tokens|||||",
                                            "6 0 router|word|||softmax|softmax sigmoid"}));
  EXPECT_STREQ(tw_op_name(0), "activation");
  EXPECT_EQ(tw_op_name(1000), nullptr);
  EXPECT_EQ(tw_op_parameter("conv", 0), nullptr);
  EXPECT_EQ(tw_op_parameter(nullptr, 0), nullptr);
}

TEST(Derive, TakesSizesTypesAndLayoutFromTheTensors) {
  const Tensors fp8{{"a", of(TW_E4M3FN, {3, 256}, {260, 1})},
                    {"b", of(TW_E4M3FN, {100, 256})},
                    {"a_scales", of(TW_FP32, {3, 4}, {1, 3})},
                    {"b_scales", of(TW_FP32, {2, 4})}};
  EXPECT_EQ(line_of("gemm", "block=64, M=16", fp8),
            "gemm:m=16,n=100,k=256,dtype=e4m3fn,block=64,scales=column,out_dtype=bf16,align=4");
  EXPECT_EQ(line_of("grouped_gemm", nullptr,
                    {{"a", of(TW_BF16, {7, 8})}, {"b", of(TW_BF16, {3, 5, 8})}, {"row_experts", of(TW_INT32, {7})}}),
            "grouped_gemm:rows=3/2/2,n=5,k=8,dtype=bf16,out_dtype=bf16");
  EXPECT_EQ(line_of("attention", "v_dim=16,tokens=300,kv_len=256",
                    {{"q", of(TW_FP16, {5, 4, 32})},
                     {"k", of(TW_FP16, {9, 1, 2, 32})},
                     {"q_starts", of(TW_INT32, {4})},
                     {"kv_starts", of(TW_INT32, {4})},
                     {"slots", of(TW_INT64, {9})}}),
            "attention:heads=4,kv_heads=2,head_dim=32,v_dim=16,v_in_k=1,page=1,dtype=fp16,index=slots,"
            "index_dtype=int64,q_lens=256/44/0,kv_lens=3x256");
  EXPECT_EQ(line_of("scale_add", "",
                    {{"x", of(TW_BF16, {2, 3, 8})}, {"scales", of(TW_FP32, {9, 1})}, {"scale_ids", of(TW_INT32, {2})}}),
            "scale_add:tokens=2,hidden=8,scale=table,add=0,heads=3");
}

TEST(Derive, LaysOutTheOutputsThatAreLeftOut) {
  const Derived derived = derive("quantize", "scales=column,block=32", {{"x", of(TW_BF16, {5, 70})}});
  const tw_tensor& scales = *derived->tensors[position_of("quantize", "scales")];
  EXPECT_THAT((std::array{scales.shape[0], scales.shape[1], scales.strides[0], scales.strides[1]}),
              ElementsAre(5, 3, 1, 5));
  EXPECT_EQ(derived->tensors[position_of("quantize", "codes")]->dtype, TW_E4M3FN);
  EXPECT_STREQ(derived->sizes, "m=5");
}

TEST(Derive, NamesTheOperandAndWhatItDisagreesWith) {
  const auto refusal = [](const char* settings, const Tensor& b) {
    try {
      return line_of("gemm", settings, {{"a", of(TW_BF16, {3, 16})}, {"b", b}});
    } catch (const Error& error) {
      return std::to_string(error.status()) + ' ' + error.what();
    }
  };
  const Tensor b = of(TW_BF16, {2, 16});
  EXPECT_EQ(refusal("", of(TW_BF16, {2, 8})),
            "1 gemm: b has the shape [2, 8], but its k must be 16, since a has the shape [3, 16]\n"
            "  problem: gemm:dtype=bf16,m=3,k=16,n=2");
  EXPECT_THAT(refusal("", of(TW_FP16, {2, 16})), HasSubstr("8 gemm: b is fp16; expected bf16, since a is bf16"));
  EXPECT_THAT(refusal("", of(TW_BF16, {0, 16})), HasSubstr("n is 0; the minimum is 1 (b has the shape [0, 16])"));
  EXPECT_THAT(refusal("", of(TW_BF16, {-2, 16})), HasSubstr("b has the shape [-2, 16]; expected extents from 0"));
  EXPECT_THAT(refusal("", of(TW_BF16, {32})), HasSubstr("b has the shape [32]; expected [n, k]"));
  EXPECT_THAT(refusal("dtype=fp8", b), HasSubstr("a is bf16; expected e4m3fn, since dtype is fp8"));
  EXPECT_THAT(refusal("n=x", b), HasSubstr("n is 'x'; expected a whole number"));
  EXPECT_THAT(refusal("tile=1", b), HasSubstr("unknown key 'tile'"));
  EXPECT_THAT(refusal("block=64,block=32", b), HasSubstr("block is given twice"));
  EXPECT_THAT(refusal("m=4,m=8", b), HasSubstr("m is given twice"));
  EXPECT_THAT(refusal("block", b), HasSubstr("expected key=value"));
  EXPECT_THAT(test::error_of([] { derive("gemm", "", {}); }), HasSubstr("a is needed"));
}

TEST(Derive, RefusesNullArgumentsAndAShortBuffer) {
  const tw_derived* derived = nullptr;
  const Device device("cpu");
  const Tensors tensors{{"out", of(TW_FP32, {2, 2})}};
  const std::vector<tw_arg> args = args_of("gemm", tensors);
  const auto refusal = [](tw_status status) { return status == TW_ERROR_INVALID_ARGUMENT ? tw_last_error() : ""; };
  EXPECT_STREQ(refusal(tw_derive(nullptr, "gemm", "", args.data(), &derived)), "tw_derive: device is null");
  EXPECT_STREQ(refusal(tw_derive(device.get(), nullptr, "", args.data(), &derived)), "tw_derive: op is null");
  EXPECT_STREQ(refusal(tw_derive(device.get(), "gemm", "", nullptr, &derived)), "tw_derive: args is null");
  EXPECT_STREQ(refusal(tw_launch(nullptr, args.data(), nullptr, 0, nullptr)), "tw_launch: plan is null");
  std::array<char, 14> keys{};
  EXPECT_STREQ(refusal(tw_derive_layout("gemm", "", args.data(), keys.data(), keys.size())),
               "tw_derive_layout: keys has 14 bytes but needs 15");
  tw_derived_destroy(nullptr);
}

TEST(GenericLaunch, RunsADerivedProblemAndAllocatesNothing) {
  Array x(TW_BF16, {1, 8}, {3}), weight(TW_BF16, {8}, {2}), out(TW_BF16, {1, 8});
  const Tensors tensors{{"x", {x.data(), TW_BF16, {1, 8}}},
                        {"weight", {weight.data(), TW_BF16, {8}}},
                        {"out", {out.data(), TW_BF16, {1, 8}}}};
  const Plan plan = Device("cpu").prepare(line_of("rmsnorm", "", tensors));
  std::vector<tw_arg> args = args_of("rmsnorm", tensors);
  args[position_of("rmsnorm", "epsilon")].scalar = 7;
  const int before = allocations;
  EXPECT_EQ(tw_launch(plan.get(), args.data(), nullptr, 0, nullptr), TW_OK);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(out.values(), each({2 * 3 / 4.0}, 8));
  EXPECT_THAT(test::error_of([&] { plan.launch(tw_gemm_args{}); }), HasSubstr("tw_gemm: plan is for rmsnorm:"));
}

}  // namespace
}  // namespace tilewright::api
