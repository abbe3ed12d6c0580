// What the C API promises for every op: errors, struct sizes, lifetimes, threads and logs.

#include <cstdlib>
#include <new>
#include <thread>

#include "support/files.h"
#include "tests/capi/array.h"
#include "tests/support/environment.h"

namespace {
thread_local bool allocations_fail = false;
}  // namespace

// The shared library uses these too.
void* operator new(size_t bytes) {
  ++tilewright::api::allocations;
  void* memory = allocations_fail ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace tilewright::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kProblem = "gemm:m=3,n=2,k=16,dtype=bf16";

void expect_refusal(tw_status status, const std::string& message, tw_status expected = TW_ERROR_INVALID_ARGUMENT) {
  EXPECT_EQ(status, expected) << message;
  EXPECT_THAT(tw_last_error(), HasSubstr(message));
}

void run(const Plan& plan, const tw_gemm_args& args) {
  std::vector<std::byte> workspace(plan.workspace_bytes());
  plan.launch(args, {workspace.data(), workspace.size()});
}

class Contract : public testing::Test {
 protected:
  tw_status launch(const tw_gemm_args* args) {
    return tw_gemm(plan_.get(), args, workspace_.data(), workspace_.size(), nullptr);
  }

  tw_status launch_with_a(const tw_tensor& a) {
    tw_gemm_args args = args_;
    args.a = &a;
    return launch(&args);
  }

  tw_status prepare(const char* problem, const tw_prepare_options* options = nullptr) {
    tw_plan* plan = plan_.get();
    const tw_status status = tw_prepare(device_.get(), problem, options, &plan);
    EXPECT_EQ(plan == nullptr, status != TW_OK);
    tw_plan_destroy(plan);
    return status;
  }

  Device device_{"cpu"};
  Plan plan_ = device_.prepare(kProblem);
  std::vector<std::byte> workspace_{plan_.workspace_bytes()};
  Array a_{TW_BF16, {3, 16}, each({1, 2, 3}, 16)};
  Array b_{TW_BF16, {2, 16}, each({1, -2}, 16)};
  Array out_{TW_BF16, {3, 2}, {7}};
  tw_gemm_args args_{.struct_size = sizeof(tw_gemm_args), .a = a_, .b = b_, .out = out_};
  const Numbers product_{16, -32, 32, -64, 48, -96};
};

TEST_F(Contract, APlanDescribesItsBuckets) {
  EXPECT_EQ(device_.prepare(" GEMM: k=16, n=2, m=3, dtype=bf16, block=128").problem(), kProblem);
  std::vector<int64_t> limits;
  for (const tw_bucket& bucket : plan_.buckets()) {
    limits.push_back(bucket.limit);
    EXPECT_STREQ(bucket.tier, "simd");
    EXPECT_THAT(bucket.rung, testing::AnyOf(testing::StrEq("default"), testing::StrEq("nearest_shape"),
                                            testing::StrEq("same_arch")));
    EXPECT_THAT(bucket.config, StartsWith("gemm_"));
  }
  EXPECT_THAT(limits, ElementsAre(1, 2, 3));
}

TEST_F(Contract, AReportedConfigCanBeRequested) {
  const char* config = plan_.buckets().back().config;
  const Plan requested = device_.prepare(kProblem, {.config = config});
  EXPECT_STREQ(requested.buckets().front().rung, "requested");
  EXPECT_STREQ(requested.buckets().front().config, config);
  run(requested, args_);
  EXPECT_EQ(out_.values(), product_);
}

TEST_F(Contract, ATierCanBeRequested) {
  const Plan portable = Device("emu:sm_80").prepare("gemm:m=1,n=2,k=16,dtype=bf16", {.tier = "portable"});
  EXPECT_STREQ(portable.buckets().front().tier, "portable");
}

TEST_F(Contract, BadProblemsOptionsAndDevicesAreNamed) {
  expect_refusal(prepare("gemm:m=1,n=2"), "k is required");
  expect_refusal(prepare("conv:m=1"), "'conv'");
  tw_prepare_options options{.struct_size = sizeof(options), .tier = "warp"};
  expect_refusal(prepare(kProblem, &options), "'warp'");
  options.tier = "matrix";
  expect_refusal(prepare(kProblem, &options), "no kernel can run on cpu", TW_ERROR_UNSUPPORTED);
  options = {.struct_size = sizeof(options), .config = "gemm_nothing:tile=1"};
  expect_refusal(prepare(kProblem, &options), "gemm_nothing");

  tw_device* device = device_.get();
  expect_refusal(tw_device_open("tpu:0", &device), "'tpu:0'");
  EXPECT_EQ(device, nullptr);
}

TEST_F(Contract, NullArgumentsAreRefusedOrIgnored) {
  tw_plan* plan = nullptr;
  expect_refusal(tw_list_devices(nullptr, nullptr), "tw_list_devices: visit is null");
  expect_refusal(tw_device_open("cpu", nullptr), "tw_device_open: device is null");
  expect_refusal(tw_prepare(nullptr, kProblem, nullptr, &plan), "tw_prepare: device is null");
  expect_refusal(prepare(nullptr), "tw_prepare: problem is null");
  expect_refusal(tw_prepare(device_.get(), kProblem, nullptr, nullptr), "tw_prepare: plan is null");
  expect_refusal(tw_gemm(nullptr, &args_, nullptr, 0, nullptr), "tw_gemm: plan is null");
  expect_refusal(launch(nullptr), "tw_gemm: args is null");
  expect_refusal(tw_device_check_indices(nullptr), "tw_device_check_indices: device is null");
  tw_device_close(nullptr);
  tw_plan_destroy(nullptr);
  EXPECT_STREQ(tw_device_name(nullptr), "");
  EXPECT_EQ(tw_device_fp8_dtype(nullptr), 0);
  EXPECT_STREQ(tw_plan_problem(nullptr), "");
  EXPECT_EQ(tw_plan_workspace_bytes(nullptr), 0);
  EXPECT_EQ(tw_plan_bucket(nullptr, 0), nullptr);
}

TEST_F(Contract, AWrongTensorIsNamedAndNothingIsWritten) {
  std::byte* data = a_.data();
  expect_refusal(launch_with_a(Tensor(data, TW_FP16, {3, 16})), "a is fp16 but the problem needs bf16");
  EXPECT_THAT(tw_last_error(), HasSubstr(kProblem));
  expect_refusal(launch_with_a(Tensor(data, 0, {3, 16})), "a has a dtype of 0");
  expect_refusal(launch_with_a(Tensor(data, 99, {3, 16})), "a has a dtype of 99");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {48})), "a has 1 dimensions");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {3, 8})), "a has 8 columns");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {4, 16})), "allows at most 3");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {-3, 16})), "a has -3 rows");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {2, 16})), "out has 3 rows but needs 2");
  expect_refusal(launch_with_a(Tensor(data, TW_BF16, {3, 16}, {1, 3})), "of a ");
  expect_refusal(launch_with_a(Tensor(data + 2, TW_BF16, {3, 16})), "the address of a");
  expect_refusal(launch_with_a(Tensor(nullptr, TW_BF16, {3, 16})), "a has a null pointer");
  expect_refusal(launch_with_a({sizeof(tw_tensor), data, TW_BF16, 2, nullptr}), "a has a null shape");
  expect_refusal(launch_with_a({sizeof(tw_tensor), data, TW_BF16, 5, args_.a->shape}), "a has a rank of 5");
  args_.a_scales = a_;
  expect_refusal(launch(&args_), "a_scales was given");
  args_.b = nullptr;
  expect_refusal(launch(&args_), "b is missing");
  EXPECT_EQ(out_.values(), each({7}, 6));
}

TEST_F(Contract, AnOutputThatOverlapsAnInputIsRefused) {
  tw_tensor a = *args_.a;
  a.data = args_.out->data;
  expect_refusal(launch_with_a(a), "gemm: out is written, but overlaps a");
}

TEST(BadIndex, ThatAKernelMetFailsTheNextCallOnItsDeviceOnce) {
  // The emulator then leaves indices to the kernels, as a GPU must.
  const test::ScopedVariable mode("TILEWRIGHT_VALIDATE", "0");
  const Device device("emu:sm_80");
  const Plan embedding = device.prepare("embedding:tokens=1,hidden=8");
  const Plan copy = device.prepare("scale_add:tokens=1,hidden=8,add=0");
  const Array ids(TW_INT32, {1}, {1}), table(TW_BF16, {1, 8}, {5}), out(TW_BF16, {1, 8});
  const tw_embedding_args gather{.ids = ids, .table = table, .out = out};
  const tw_scale_add_args fill{.struct_size = sizeof fill, .x = table, .out = out};

  embedding.launch(gather);
  expect_refusal(tw_scale_add(copy.get(), &fill, nullptr, 0, nullptr), "ids of embedding", TW_ERROR_DEVICE);
  EXPECT_EQ(out.values(), each({0}, 8));
  copy.launch(fill);
  EXPECT_EQ(out.values(), each({5}, 8));

  embedding.launch(gather);
  expect_refusal(tw_device_check_indices(device.get()), "ids of embedding", TW_ERROR_DEVICE);
  device.check_indices();
}

TEST_F(Contract, APlanServesOnlyItsOwnOp) {
  const tw_attention_args args{.struct_size = sizeof(args), .lse = a_};
  expect_refusal(tw_decode(plan_.get(), &args, nullptr, 0, nullptr), std::string("tw_decode: plan is for ") + kProblem);
}

TEST_F(Contract, AMissingWorkspaceIsRefused) {
  const Array x(TW_BF16, {1, 32});
  const Array logits(TW_FP32, {1, 1});
  const Array weights(TW_BF16, {1, 32, 32});
  const Array ids(TW_INT32, {1, 1});
  const Plan plan = device_.prepare("moe:tokens=1,experts=1,top_k=1,hidden=32,inter=32,dtype=bf16");
  const tw_moe_args args{.x = x,
                         .logits = logits,
                         .gate = weights,
                         .up = weights,
                         .down = weights,
                         .expert_ids = ids,
                         .expert_weights = logits,
                         .out = x};
  EXPECT_THAT(test::error_of([&] { plan.launch(args); }), HasSubstr("workspace has 0 bytes but the plan needs"));
}

TEST_F(Contract, AnOlderStructReadsAsIfItsMissingFieldsWereZero) {
  const tw_prepare_options options{.struct_size = offsetof(tw_prepare_options, config), .config = "never read"};
  EXPECT_EQ(prepare(kProblem, &options), TW_OK);
  const int64_t never_read[] = {-1, -1};
  const tw_tensor a{offsetof(tw_tensor, strides), a_.data(), TW_BF16, 2, args_.a->shape, never_read};
  EXPECT_EQ(launch_with_a(a), TW_OK);
  EXPECT_EQ(out_.values(), product_);
}

TEST_F(Contract, ANewerStructIsAcceptedUntilItSetsANewField) {
  struct {
    tw_gemm_args args;
    const tw_tensor* bias;
  } newer{args_, b_};
  newer.args.struct_size = sizeof(newer);
  expect_refusal(launch(&newer.args), "args sets a field that is newer than this library", TW_ERROR_UNSUPPORTED);
  newer.bias = nullptr;
  EXPECT_EQ(launch(&newer.args), TW_OK);
  EXPECT_EQ(out_.values(), product_);
}

TEST_F(Contract, AnUnsetOrAbsurdStructSizeIsRefused) {
  for (const size_t size : {size_t{0}, size_t{12}, size_t{1} << 40}) {
    args_.struct_size = size;
    expect_refusal(launch(&args_), "args has a struct_size of " + std::to_string(size));
  }
}

TEST_F(Contract, RunningOutOfHostMemoryIsAStatus) {
  tw_plan* plan = nullptr;
  allocations_fail = true;
  const tw_status status = tw_prepare(device_.get(), kProblem, nullptr, &plan);
  allocations_fail = false;
  expect_refusal(status, "out of memory", TW_ERROR_OUT_OF_MEMORY);
}

TEST_F(Contract, APlanOutlivesItsDevice) {
  const Plan plan = Device("cpu").prepare(kProblem);
  run(plan, args_);
  EXPECT_EQ(out_.values(), product_);
}

TEST_F(Contract, ThreadsShareADeviceAndAPlanButNotTheirErrors) {
  const auto work = [&](int thread) {
    EXPECT_STREQ(tw_last_error(), "");
    const std::string bad_op = "op" + std::to_string(thread);
    EXPECT_NE(prepare(bad_op.c_str()), TW_OK);
    const Plan own = device_.prepare(kProblem);
    for (int turn = 0; turn < 50; ++turn) {
      const double value = thread + turn;
      const Array a(TW_BF16, {1, 16}, {value});
      const Array out(TW_BF16, {1, 2});
      run(turn % 2 == 0 ? plan_ : own, tw_gemm_args{.a = a, .b = b_, .out = out});
      EXPECT_THAT(out.values(), ElementsAre(16 * value, -32 * value));
    }
    EXPECT_THAT(tw_last_error(), HasSubstr(bad_op));
  };
  std::array<std::jthread, 4> threads;
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread(work, i);
}

TEST(Log, WarningsGoToTheCallbackUntilItIsRemoved) {
  // A file where the cache folder should be gives one warning for each such place.
  const auto cause_warning = [] {
    const test::TemporaryFolder folder;
    write_file_atomically(folder.path() / "file", "");
    const test::ScopedVariable cache("TILEWRIGHT_CACHE_DIR", folder.path() / "file");
    Device("emu:sm_80").prepare("embedding:tokens=1,hidden=8");
  };
  std::vector<std::string> warnings;
  check(tw_set_log_callback(
      [](tw_log_level level, const char* message, void* list) {
        if (level == TW_LOG_WARNING) static_cast<std::vector<std::string>*>(list)->emplace_back(message);
      },
      &warnings));
  cause_warning();
  check(tw_set_log_callback(nullptr, nullptr));
  testing::internal::CaptureStderr();
  cause_warning();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("cannot write"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot write")));
}

TEST(Wrapper, KeysInTheLineWinOverTheTensors) {
  Array memory(TW_BF16, {64});
  const Tensor a(memory.data() + 4, TW_BF16, {2, 8});
  const Array out(TW_FP32, {2, 2});
  const tw_gemm_args args{.a = &a, .out = out};
  EXPECT_EQ(with_layout("gemm:m=2", args), "gemm:m=2,align=4,out_dtype=fp32");
  EXPECT_EQ(with_layout("gemm: Align = 2, out_dtype=bf16", args), "gemm: Align = 2, out_dtype=bf16");
}

TEST(Wrapper, ACopiedTensorHasItsOwnShapeAndStrides) {
  Tensor original(nullptr, TW_BF16, {2, 3}, {8, 1});
  const Tensor copy = original;
  original = Tensor(nullptr, TW_FP32, {5});
  EXPECT_THAT((std::array{copy.shape[0], copy.strides[0], original.shape[0]}), ElementsAre(2, 8, 5));
  EXPECT_EQ(original.strides, nullptr);
  EXPECT_THROW(Tensor(nullptr, TW_BF16, {2, 3}, {1}), Error);
}

}  // namespace
}  // namespace tilewright::api
