#include <gmock/gmock.h>
#include <sys/mman.h>

#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "ops/small/activation/operands.h"
#include "ops/small/convert_fp8/operands.h"
#include "ops/small/quantize/operands.h"
#include "ops/small/rmsnorm/operands.h"
#include "ops/small/rope/operands.h"
#include "ops/small/route/operands.h"
#include "ops/small/scale_add/operands.h"
#include "support/arithmetic.h"
#include "templates/small/args.h"
#include "tests/ops/on_device.h"
#include "tests/support/environment.h"
#include "tests/support/instruction_sets.h"

namespace tilewright::test {
namespace {

using testing::HasSubstr;

// One of each op. Most tests use these, so that they share their binaries.
constexpr const char* kRmsNorm = "rmsnorm:tokens=5,hidden=2600,residual=1";
constexpr const char* kActivation = "activation:tokens=5,inter=2600";
constexpr const char* kEmbedding = "embedding:tokens=14,hidden=2600";
constexpr const char* kRope = "rope:tokens=14,heads=9,kv_heads=3,head_dim=64,page=5";
constexpr const char* kSample = "sample:rows=12,vocab=5000,min_p=1,penalties=1,top=5";
constexpr const char* kQuantize = "quantize:m=5,k=2600";
constexpr const char* kConvert = "convert_fp8:m=5,k=2608,out_dtype=e4m3fnuz";
constexpr const char* kScaleAdd = "scale_add:tokens=5,hidden=2600,scale=token";
constexpr const char* kRoute =
    "route:tokens=9,experts=256,top_k=8,router=sigmoid,bias=1,groups=8,top_groups=4,group_key=top2";
constexpr std::array kOneOfEach{kRmsNorm,  kActivation, kEmbedding, kRope, kSample,
                                kQuantize, kConvert,    kScaleAdd,  kRoute};

constexpr std::array kVariants{
    "rmsnorm:tokens=3,hidden=131,dtype=fp16",
    "rmsnorm:tokens=3,hidden=131,dtype=fp16,heads=5",
    "rmsnorm:tokens=3,hidden=24,heads=5,gate=1",
    "rmsnorm:tokens=3,hidden=128,heads=5,gate=1,out_dtype=fp8,block=64",
    "rmsnorm:tokens=3,hidden=2600,residual=1,zero_centered=1,scale_residual=1",
    "rmsnorm:tokens=3,hidden=2600,residual=1,out_dtype=fp8,zero_centered=1",
    "rmsnorm:tokens=3,hidden=2600,residual=1,out_dtype=fp8",
    "rmsnorm:tokens=2,hidden=16501,residual=1,dtype=fp16,out_dtype=e4m3fnuz,block=32,scales=column",
    "scale_add:tokens=14,hidden=13,heads=150,scale=table,add=0,dtype=fp16",
    "scale_add:tokens=14,hidden=136,scale=sigmoid",
    "route:tokens=4,experts=300,top_k=6,groups=5,top_groups=2,renormalize=0",
    "route:tokens=4,experts=300,top_k=6,groups=5,top_groups=2,bias=1,dtype=bf16",
    "route:tokens=4,experts=70,top_k=5,dtype=fp16",
    "route:tokens=4,experts=3,top_k=3,router=sigmoid",
    "route:tokens=4,experts=128,top_k=40,expert_scales=1",
    "activation:tokens=6,inter=2049,act=gelu,dtype=fp16",
    "activation:tokens=6,inter=100,act=gelu_tanh",
    "activation:tokens=3,inter=101,heads=23,act=sigmoid",
    "qk_norm:tokens=3,q_width=2600,k_width=40",
    "qk_norm:tokens=3,q_width=2051,k_width=7,stage=measure,dtype=fp16",
    "qk_norm:tokens=3,q_width=48,k_width=2056,stage=scale,shards=3",
    "append_slots:sequences=9,page=5,table=1,positions=1",
    "append_slots:sequences=300,page=40",
    "embedding:tokens=14,hidden=7,dtype=fp16",
    "embedding:tokens=14,hidden=576,table_dtype=fp8",
    "rope:tokens=9,heads=70,kv_heads=2,head_dim=96,v_dim=40,rotary_dim=72,pairs=adjacent,page=1,kv_dtype=fp8",
    "rope:tokens=9,heads=0,kv_heads=1,head_dim=13,v_dim=0,rotary_dim=10,dtype=fp16,kv_dtype=e4m3fnuz",
    "rope:tokens=9,heads=4,kv_heads=2,head_dim=64,rotary_dim=0",
    "rope:tokens=9,heads=5,kv_heads=2,head_dim=128,qk_norm=1",
    "rope:tokens=9,heads=2,kv_heads=1,head_dim=80,v_dim=200,rotary_dim=0,qk_norm=1",
    "rope:tokens=4,heads=1,kv_heads=2,head_dim=601,v_dim=3,rotary_dim=530,pairs=adjacent,qk_norm=1,kv_dtype=fp8",
    "rope:tokens=9,heads=3,kv_heads=2,head_dim=48,v_dim=600,rotary_dim=16,qk_norm=1,zero_centered=1,v_norm=1",
    "rope:tokens=9,heads=3,kv_heads=0,head_dim=48,qk_norm=1,kv_dtype=fp8",
    "sample:rows=14,vocab=4999,dtype=bf16,penalties=1,spread=1",
    "sample:rows=14,vocab=4999,mask=1,spread=1",
    "sample:rows=14,vocab=33,dtype=fp16,penalties=1,top=3,mask=1",
    "quantize:m=5,k=77,block=32,scales=column,dtype=fp16,out_dtype=e4m3fnuz",
    "quantize:m=133,k=300,weights=1",
    "quantize:m=5,k=300,dtype=fp32,eps=0.5",
    "quantize:m=40,k=70,block=32,weights=1,eps=1e-10,pow2=1",
    "convert_fp8:m=70,k=131,dtype=e4m3fnuz,out_dtype=e4m3fn,block=64,weights=1,scales=column",
};

using SmallOps = OnDevice;
INSTANTIATE_TEST_SUITE_P(On, SmallOps, OnDevice::devices(), OnDevice::name_of_device);

TEST_P(SmallOps, PassTheirSelfChecksAndMatchTheReference) {
  for (const char* line : kOneOfEach) EXPECT_EQ(check_plan(prepare(runtime_, parse_problem(line))).failure, "") << line;
}

TEST_P(SmallOps, MatchTheReferenceWithOddSizesAndEveryOption) {
  for (const char* line : kVariants) EXPECT_EQ(check_plan(plan_for(line)).failure, "") << line;
}

TEST(SmallOpsOnCpu, MatchTheReferenceWithEveryInstructionSet) {
  for_each_instruction_set([] {
    Runtime runtime("cpu");
    const auto check = [&](const char* line) {
      EXPECT_EQ(check_plan(prepare(runtime, parse_problem(line))).failure, "") << line;
    };
    std::ranges::for_each(kOneOfEach, check);
    std::ranges::for_each(kVariants, check);
  });
}

std::string random_line(Random& random) {
  const auto size = [&] { return (1 + random.below(random.below(2) == 0 ? 20 : 700)) << random.below(4); };
  const auto pick = [&](std::initializer_list<const char*> words) { return words.begin()[random.below(words.size())]; };
  const int64_t rows = 1 + random.below(9);
  const std::string layout = fmt::format("align={}", pick({"0", "0", "2", "4", "8"}));
  const std::string half = fmt::format("{},dtype={}", layout, pick({"bf16", "fp16"}));
  const auto grid = [&](const std::string& block) {
    return fmt::format("m={},k={},block={},scales={},weights={},out_dtype={}", rows * rows, size(), block,
                       pick({"row", "column"}), random.below(2), pick({"fp8", "e4m3fnuz"}));
  };
  const int64_t head_dim = (1 + random.below(20)) << random.below(5);
  switch (random.below(10)) {
    case 0:
      return fmt::format(
          "rmsnorm:tokens={},hidden={},residual={},{},out_dtype={},block={},scales={},granularity={},pow2={}", rows,
          size() << random.below(3), random.below(2), half, pick({"auto", "auto", "e4m3fn", "e4m3fnuz"}),
          pick({"32", "64", "128"}), pick({"row", "column"}), pick({"block", "token", "static"}), random.below(2));
    case 1:
      return fmt::format("activation:tokens={},inter={},act={},heads={},{}", rows, size(),
                         pick({"silu", "gelu", "gelu_tanh", "sigmoid"}), random.below(4), half);
    case 2:
      return fmt::format("embedding:tokens={},hidden={},{},table_dtype={}", rows, size(), half,
                         pick({"auto", "e4m3fn", "e4m3fnuz"}));
    case 3:
      return fmt::format(
          "rope:tokens={},heads={},kv_heads={},head_dim={},v_dim={},rotary_dim={},page={},pairs={},{}{}{}", rows,
          random.below(9), 1 + random.below(4), head_dim, 8 * random.below(9), 2 * random.below(head_dim / 2 + 1),
          1 + random.below(17), pick({"halves", "adjacent"}), half, pick({"", ",kv_dtype=fp8"}),
          pick({"", ",qk_norm=1", ",qk_norm=1,zero_centered=1"}));
    case 4:
      return fmt::format("sample:rows={},vocab={},{},dtype={},top={},spread={}{}", rows + 3, size(), layout,
                         pick({"fp32", "bf16", "fp16"}), random.below(33), random.below(2),
                         pick({"", ",draw=0", ",min_p=1,penalties=1"}));
    case 5:
      return fmt::format("quantize:{},{},granularity={},pow2={},eps={}",
                         grid(random.below(2) == 0 ? std::to_string(size()) : pick({"32", "64", "128"})), half,
                         pick({"block", "block", "token", "tensor", "static"}), random.below(2), pick({"0", "0.5"}));
    case 6:
      return fmt::format("qk_norm:tokens={},q_width={},k_width={},{},stage={}", rows, size(), size(), half,
                         pick({"both", "measure", "scale,shards=5"}));
    case 7:
      return fmt::format("causal_conv:tokens={},channels={},width={},{}", rows * rows, size(), 2 + random.below(7),
                         half);
    case 8:
      return fmt::format(
          "indexer_inputs:tokens={},heads={},head_dim={},rotary_dim={},page={},pairs={},{}", rows, 1 + random.below(9),
          head_dim, 2 * random.below(head_dim / 2 + 1), 1 + random.below(17), pick({"halves", "adjacent"}),
          pick({"out_dtype=e4m3fn", "pow2=1", "dtype=fp16,out_dtype=e4m3fnuz", "weights_dtype=fp32,out_dtype=bf16"}));
    default:
      return fmt::format("convert_fp8:{},{},dtype={}", grid(pick({"32", "64", "128"})), layout,
                         pick({"e4m3fn", "e4m3fnuz"}));
  }
}

TEST_P(SmallOps, MatchTheReferenceOnRandomProblems) {
  const int count = (runtime_.info().platform == Platform::cpu ? 300 : 6) * (long_mode() ? 10 : 1);
  Random random(runtime_.info().target.wave_size);
  for (int i = 0; i < count; ++i) {
    const std::string line = random_line(random);
    EXPECT_EQ(check_plan(prepare(runtime_, parse_problem(line)), i).failure, "") << line;
  }
}

TEST_P(SmallOps, TakeMoreRowsThanAGridHasBlocks) {
  const std::string line = fmt::format("rmsnorm:tokens={},hidden=3,dtype=fp16", tw::kMaxBlocks + 3);
  EXPECT_EQ(check_plan(plan_for(line)).failure, "");
}

TEST_P(SmallOps, GiveARowTheSameBitsAloneAsInABatch) {
  for (const char* line : kOneOfEach) {
    const Plan plan = plan_for(line);
    const TestCase inputs = inputs_of(plan);
    const TestCase together = run_case(plan, inputs).outputs;

    const Plan plan_for_one = plan_for(op_of(plan.problem()).resized(plan.problem(), 1).line());
    const DeviceCase on_device(plan.device(), inputs, 0, nullptr);
    const std::vector<OperandSpec>& specs = plan.signature().operands;
    for (int64_t row = 0; row < plan.signature().bounds[0]; ++row) {
      Call call = on_device.call();
      std::array<Tensor, kMaxOperands> slices;
      for (size_t i = 0; i < specs.size(); ++i) {
        if (!specs[i].present || specs[i].dims[0].size != 0) continue;
        slices[i] = call[i].slice(0, row, 1);
        call.operands[i] = &slices[i];
      }
      plan_for_one.launch(call);
    }
    EXPECT_TRUE(std::ranges::equal(on_device.download(inputs).operands, together.operands, same_bits)) << line;
  }
}

// A copy of a tensor whose last row starts past element 2^32. Only the pages that are touched exist.
class SpreadTensor {
 public:
  explicit SpreadTensor(const Tensor& dense) : dense_(dense), spread_(dense) {
    spread_.strides[0] = round_up((int64_t{1} << 32) / (dense.shape[0] - 1) + 1, 16);
    spread_.data = mmap(nullptr, spread_.extent_bytes(), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (spread_.data == MAP_FAILED) fail(ErrorKind::out_of_memory, "cannot map {} bytes", spread_.extent_bytes());
    copy(dense_, spread_);
  }
  ~SpreadTensor() { munmap(spread_.data, spread_.extent_bytes()); }
  SpreadTensor(const SpreadTensor&) = delete;
  SpreadTensor& operator=(const SpreadTensor&) = delete;

  const Tensor& view() const { return spread_; }
  void copy_back() const { copy(spread_, dense_); }

 private:
  static void copy(const Tensor& from, const Tensor& to) {
    const int64_t row_bytes = from.slice(0, 0, 1).extent_bytes();
    for (int64_t row = 0; row < from.shape[0]; ++row) std::memcpy(to.address(row), from.address(row), row_bytes);
  }

  Tensor dense_, spread_;
};

TEST_P(SmallOps, ReachPast32BitOffsets) {
  for (const char* line : kOneOfEach) {
    const Plan plan = plan_for(line);
    const TestCase inputs = inputs_of(plan);
    const DeviceCase on_device(plan.device(), inputs, 0, nullptr);
    Call call = on_device.call();
    std::vector<std::unique_ptr<SpreadTensor>> spread;
    for (const Tensor*& operand : call.operands) {
      if (operand == nullptr || operand->rank == 1) continue;
      operand = &spread.emplace_back(std::make_unique<SpreadTensor>(*operand))->view();
    }
    plan.launch(call);
    for (const auto& tensor : spread) tensor->copy_back();
    const TestCase outputs = on_device.download(inputs);
    EXPECT_EQ(op_of(plan.problem()).verify(plan.problem(), inputs, outputs, Coverage::every_row).failure, "") << line;
  }
}

TEST_P(SmallOps, MayWriteOverTheirInputs) {
  struct Alias {
    const char* line;
    int input, output;
  };
  for (const auto& [line, input, output] :
       {Alias{kRmsNorm, rmsnorm::kX, rmsnorm::kOut},
        Alias{"rmsnorm:tokens=3,hidden=131,dtype=fp16", rmsnorm::kX, rmsnorm::kOut},
        Alias{kActivation, activation::kGate, activation::kOut}, Alias{kActivation, activation::kUp, activation::kOut},
        Alias{kScaleAdd, scale_add::kX, scale_add::kOut}, Alias{kScaleAdd, scale_add::kY, scale_add::kOut},
        Alias{kConvert, convert_fp8::kCodes, convert_fp8::kOutCodes},
        Alias{kConvert, convert_fp8::kScales, convert_fp8::kOutScales}}) {
    const Plan plan = plan_for(line);
    const TestCase inputs = inputs_of(plan);
    const DeviceCase on_device(plan.device(), inputs, 0, nullptr);
    Call call = on_device.call();
    Tensor over_input = call[output];
    over_input.data = call[input].data;
    call.operands[output] = &over_input;
    plan.launch(call);

    TestCase outputs = on_device.download(inputs);
    outputs[output].storage() = outputs[input].storage();
    EXPECT_EQ(op_of(plan.problem()).verify(plan.problem(), inputs, outputs, Coverage::every_row).failure, "") << line;
  }
}

TEST_P(SmallOps, RmsNormKeepsAZeroRowZero) {
  const Plan plan = plan_for("rmsnorm:tokens=3,hidden=131,dtype=fp16");
  TestCase inputs = inputs_of(plan);
  inputs.scalars[rmsnorm::kEpsilon] = 1e-6F;
  for (int i = 0; i < 131; ++i) {
    inputs[rmsnorm::kX].set(0, 0, i);
    // Its square is far beyond fp16.
    inputs[rmsnorm::kX].set(60000, 1, i);
  }
  const TestCase outputs = checked_outputs(plan, inputs);
  EXPECT_EQ(outputs[rmsnorm::kOut].get(0, 7), 0);
  EXPECT_EQ(outputs[rmsnorm::kOut].get(1, 7), inputs[rmsnorm::kWeight].get(7));
}

TEST_P(SmallOps, ActivationsStayFiniteFarFromZero) {
  for (const char* line : {"activation:tokens=2,inter=8", "activation:tokens=2,inter=4,act=gelu_tanh",
                           "activation:tokens=2,inter=1,act=gelu,dtype=fp16"}) {
    const Plan plan = plan_for(line);
    TestCase inputs = inputs_of(plan);
    for (const int token : {0, 1}) {
      inputs[activation::kGate].set(token == 0 ? 32768 : -32768, token, 0);
      inputs[activation::kUp].set(1, token, 0);
    }
    const TestCase outputs = checked_outputs(plan, inputs);
    EXPECT_EQ(outputs[activation::kOut].get(0, 0), 32768) << line;
    EXPECT_EQ(outputs[activation::kOut].get(1, 0), 0) << line;
  }
}

TEST_P(SmallOps, QuantizeGivesZerosForAZeroBlockAndKeepsNanInItsRow) {
  for (const char* line : {"quantize:m=3,k=256", "quantize:m=3,k=260,weights=1"}) {
    const Plan plan = plan_for(line);
    TestCase inputs = inputs_of(plan);
    HostTensor& x = inputs[quantize::kX];
    for (int row = 0; row < 3; ++row) {
      for (int i = 0; i < 256; ++i) x.set(i < 128 ? -0.0 : 2, row, i);
    }
    x.set(std::numeric_limits<double>::quiet_NaN(), 1, 130);
    x.set(std::numeric_limits<double>::infinity(), 1, 131);

    const TestCase outputs = checked_outputs(plan, inputs);
    const auto restored = [&](int row, int i) {
      const HostTensor& scales = outputs[quantize::kScales];
      return outputs[quantize::kCodes].get(row, i) * scales.get(scales.extent(0) == 1 ? 0 : row, i / 128);
    };
    for (int row = 0; row < 3; ++row) {
      EXPECT_EQ(restored(row, 5), 0) << line;
      EXPECT_NEAR(restored(row, 200), 2, 1e-6) << line;
      EXPECT_EQ(std::isnan(restored(row, 130)), row == 1) << line;
      EXPECT_EQ(std::isnan(restored(row, 131)), row == 1) << line;
    }
  }
}

TEST(SmallOpsOnCpu, RefuseWeightsWithAnotherNumberOfRows) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem("quantize:m=100,k=128,weights=1");
  const TestCase inputs = op_of(problem).make_case(problem.with("m", 90), runtime.info().target, 0);
  EXPECT_THAT(error_of([&] { run_case(prepare(runtime, problem), inputs); }),
              HasSubstr("x has 90 rows but the problem has 100"));
}

TEST(SmallOpProblems, ContradictionsAreRefusedByName) {
  const auto refusal = [](const std::string& keys) {
    return error_of([&] { parse_problem("rope:tokens=1,heads=2,kv_heads=1," + keys); });
  };
  EXPECT_THAT(refusal("head_dim=64,rotary_dim=66"), HasSubstr("rotary_dim is 66, which is more than head_dim, 64"));
  EXPECT_THAT(refusal("head_dim=63"), HasSubstr("rotary_dim is 63, but values rotate in pairs"));
  EXPECT_THAT(refusal("head_dim=64,kv_dtype=fp16"), HasSubstr("kv_dtype is fp16, but must be FP8 or dtype, bf16"));
  EXPECT_THAT(refusal("head_dim=100000"), HasSubstr("head_dim"));
  EXPECT_THAT(error_of([] { parse_problem("rmsnorm:tokens=1,hidden=64,heads=2,out_dtype=fp8"); }),
              HasSubstr("heads is 2, so an FP8 output needs granularity=block, and a block that divides hidden"));
}

TEST(SmallOpProblems, OneBinaryServesManySizes) {
  const DeviceInfo card = describe_gpu("sm_90a");
  const auto source_of = [&](const char* line) {
    const Problem problem = parse_problem(line);
    return translation_unit(op_of(problem).kernels().front()->sources(problem, {}, card).front(), card);
  };
  EXPECT_EQ(source_of(kRmsNorm), source_of("rmsnorm:tokens=9000,hidden=7168,residual=1"));
  EXPECT_EQ(source_of(kActivation), source_of("activation:tokens=1,inter=18432"));
  EXPECT_EQ(source_of(kEmbedding), source_of("embedding:tokens=1,hidden=576,dtype=fp16"));
  EXPECT_EQ(source_of(kRope), source_of("rope:tokens=1,heads=128,kv_heads=8,head_dim=192,v_dim=128,rotary_dim=64"));
  EXPECT_EQ(source_of(kSample), source_of("sample:rows=256,vocab=151936"));
  EXPECT_EQ(source_of(kQuantize), source_of("quantize:m=4096,k=7168,scales=column"));
  EXPECT_EQ(source_of(kConvert), source_of("convert_fp8:m=2112,k=7168,out_dtype=e4m3fnuz,block=32,weights=1"));
}

// A kernel that ignored a feature is played by a plan or a case without it.
TEST(SmallOpChecks, FailWhenAFeatureIsDropped) {
  Runtime runtime("cpu");
  const auto failure_of = [&](const char* line, const char* line_run, void (*spoil)(TestCase&)) {
    const Problem problem = parse_problem(line);
    const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
    TestCase spoiled = inputs;
    if (spoil != nullptr) spoil(spoiled);
    const TestCase outputs = run_case(prepare(runtime, parse_problem(line_run)), spoiled).outputs;
    return op_of(problem).verify(problem, inputs, outputs, Coverage::every_row).failure;
  };
  EXPECT_THAT(failure_of(kRmsNorm, kRmsNorm, [](TestCase& c) { c.scalars[rmsnorm::kEpsilon] = 0; }), HasSubstr("out"));
  EXPECT_THAT(
      failure_of("activation:tokens=2,inter=64,act=gelu", "activation:tokens=2,inter=64,act=gelu_tanh", nullptr),
      HasSubstr("row 1 of out"));
  EXPECT_THAT(failure_of(kRope, "rope:tokens=14,heads=9,kv_heads=3,head_dim=64,page=5,pairs=adjacent", nullptr),
              HasSubstr("of q"));
  EXPECT_THAT(failure_of(kRope, kRope, [](TestCase& c) { c[rope::kSlots].set(-1, 0); }), HasSubstr("of k_cache"));
  constexpr const char* kFp8Norm = "rmsnorm:tokens=3,hidden=300,out_dtype=fp8";
  EXPECT_THAT(failure_of(kFp8Norm, kFp8Norm, [](TestCase& c) { c.scalars[rmsnorm::kEpsilon] = 0; }), HasSubstr("out"));
  constexpr const char* kNormRope = "rope:tokens=3,heads=2,kv_heads=1,head_dim=64,qk_norm=1";
  EXPECT_THAT(failure_of(kNormRope, kNormRope, [](TestCase& c) { c.scalars[rope::kEpsilon] = 0; }), HasSubstr("of q"));
  EXPECT_THAT(
      failure_of(kNormRope, kNormRope, [](TestCase& c) { c[rope::kKNorm].storage() = c[rope::kQNorm].storage(); }),
      HasSubstr("of k"));
  const std::string norm_rope = kNormRope;
  EXPECT_THAT(failure_of((norm_rope + ",zero_centered=1").c_str(), kNormRope, nullptr), HasSubstr("of q"));
  EXPECT_THAT(failure_of((norm_rope + ",v_norm=1").c_str(), kNormRope, nullptr), HasSubstr("of v"));
  constexpr const char* kFp8Rope = "rope:tokens=2,heads=1,kv_heads=1,head_dim=64,kv_dtype=fp8";
  EXPECT_THAT(failure_of(kFp8Rope, kFp8Rope, [](TestCase& c) { c[rope::kVScale].set(1, 0); }), HasSubstr("of v_cache"));
  EXPECT_THAT(failure_of(kQuantize, kQuantize, [](TestCase& c) { c[quantize::kX].set(1e9, 4, 0); }),
              HasSubstr("row 4 of scales"));
  EXPECT_THAT(failure_of(kScaleAdd, kScaleAdd, [](TestCase& c) { c[scale_add::kScales].set(1, 3, 0); }),
              HasSubstr("row 3 of out"));
  EXPECT_THAT(failure_of(kRoute, kRoute, [](TestCase& c) { c[route::kBias].fill([] { return 0; }); }),
              HasSubstr("of expert_ids"));
  EXPECT_THAT(
      failure_of(kRoute, "route:tokens=9,experts=256,top_k=8,router=sigmoid,bias=1,groups=8,top_groups=4", nullptr),
      HasSubstr("of expert_ids"));
}

}  // namespace
}  // namespace tilewright::test
