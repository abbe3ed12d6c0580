// The library as a guest in an engine's process: what it does to that engine's threads, contexts and streams.
// Run it through CTest, which puts the mock drivers on LD_LIBRARY_PATH.

#include <gmock/gmock.h>
#include <omp.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <filesystem>
#include <thread>
#include <tilewright/tilewright.hpp>

#include "support/files.h"
#include "support/shared_library.h"
#include "templates/small/embedding_args.h"
#include "tests/backends/gpu/mock.h"
#include "tests/support/environment.h"

namespace tilewright::api {
namespace {

namespace fs = std::filesystem;
using test::Mock;

constexpr const char* kProblem = "embedding:tokens=64,hidden=8";

struct Embedding {
  Embedding() { table.fill(0x3f80); }

  void launch(const Plan& plan, void* stream = nullptr) {
    const Tensor id_view(ids.data(), TW_INT32, {64});
    const Tensor table_view(table.data(), TW_BF16, {1, 8});
    const Tensor out_view(out.data(), TW_BF16, {64, 8});
    plan.launch(tw_embedding_args{.ids = &id_view, .table = &table_view, .out = &out_view}, {}, stream);
  }

  alignas(16) std::array<int32_t, 64> ids{};
  alignas(16) std::array<uint16_t, 8> table{};
  alignas(16) std::array<uint16_t, size_t{64} * 8> out{};
};

// The mock runs no device code. With this in the kernel's place, the library's self-check has a result to verify.
std::function<void()> embedding_on_host(const void* arguments) {
  return [args = *static_cast<const tw::embedding::Args*>(arguments)] {
    for (int token = 0; token < args.tokens; ++token) {
      std::copy_n(args.table.at<uint16_t>(args.ids[token]), args.hidden, args.out.at<uint16_t>(token));
    }
  };
}

// A thread that has been joined may be listed for a moment longer.
int64_t lasting_threads() {
  const auto count = [] { return std::distance(fs::directory_iterator("/proc/self/task"), fs::directory_iterator()); };
  for (int turn = 0; turn < 100 && count() > 1; ++turn) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return count();
}

TEST(Guest, TheEmulatorLeavesNoThread) {
  omp_set_num_threads(4);
  Embedding embedding;
  embedding.launch(Device("emu:sm_80").prepare(kProblem));
  EXPECT_THAT(embedding.out, testing::Each(0x3f80));
  EXPECT_EQ(lasting_threads(), 1);
}

TEST(Guest, ThreadsUseSeveralDevicesAtOnce) {
  const std::array devices{Device("emu:sm_80"), Device("emu:gfx942"), Device("cpu")};
  std::array<std::jthread, 6> threads;
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&devices, i] {
      const Plan plan = devices[i % devices.size()].prepare(kProblem);
      Embedding embedding;
      for (size_t turn = 0; turn < 10; ++turn) {
        embedding.table.fill(100 * i + turn);
        embedding.launch(plan);
        EXPECT_THAT(embedding.out, testing::Each(100 * i + turn));
      }
    });
  }
}

// The engine's side of one vendor's driver.
class GuestOnGpus : public testing::TestWithParam<std::string> {
 protected:
  // New enough for any NVRTC.
  void SetUp() override { state().driver_version = 13000; }

  void TearDown() override {
    EXPECT_THAT(state().misuses, testing::IsEmpty());
    for (const Mock::Context& context : state().primary_contexts) EXPECT_EQ(context.references, 0);
  }

  bool is_cuda() const { return GetParam() == "cuda"; }
  Device open(int card) const { return Device(GetParam() + ":" + std::to_string(card)); }

  template <class Result = int, class... Args>
  Result call(const char* name, Args... args) const {
    EntryPoint<Result(Args...)> entry;
    driver_.bind(entry, name);
    return entry.call(args...);
  }

  Mock& state() const { return *call<Mock*>("mock_state"); }

  void enter(int card) {
    EXPECT_EQ(is_cuda() ? call("cuCtxPushCurrent_v2", &contexts_.at(card)) : call("hipSetDevice", card), 0);
  }

  void leave() const {
    void* popped = nullptr;
    if (is_cuda()) call("cuCtxPopCurrent_v2", &popped);
  }

  bool is_current(int card) const {
    const Mock::Context* context = nullptr;
    int device = -1;
    return is_cuda() ? call("cuCtxGetCurrent", &context) == 0 && context == &contexts_.at(card)
                     : call("hipGetDevice", &device) == 0 && device == card;
  }

  void* create_stream(int card) {
    void* stream = nullptr;
    enter(card);
    EXPECT_EQ(call(is_cuda() ? "cuStreamCreate" : "hipStreamCreateWithFlags", &stream, 1U), 0);
    leave();
    return stream;
  }

 private:
  const test::TemporaryFolder cache_;
  const test::ScopedVariable cache_variable_{"TILEWRIGHT_CACHE_DIR", cache_.path()};
  const test::ScopedVariable log_variable_{"TILEWRIGHT_LOG", "error"};
  const SharedLibrary driver_{test::build_folder() / "tests/mocks" / (is_cuda() ? "libcuda.so.1" : "libamdhip64.so.6")};
  std::array<Mock::Context, 2> contexts_{{{.card = 0, .references = 1}, {.card = 1, .references = 1}}};
};
INSTANTIATE_TEST_SUITE_P(Vendors, GuestOnGpus, testing::Values("cuda", "hip"),
                         [](const auto& test) { return test.param; });

TEST_P(GuestOnGpus, ThreadsKeepTheirCurrentDeviceAndLaunchOnTheirOwnStreams) {
  constexpr int kThreads = 4;
  constexpr int kLaunches = 100;
  enter(0);
  state().host_kernel = embedding_on_host;
  for (const int card : {0, 1}) {
    const std::string error = test::error_of([&] { open(card).prepare(kProblem); });
    TW_REQUIRE_TOOL(error.find("no compiler for") == std::string::npos, "a compiler for the card: " + error);
    ASSERT_EQ(error, "(nothing was thrown)");
    EXPECT_TRUE(is_current(0));
  }
  // The verdicts are cached now, and the threads' launches are only counted.
  state().host_kernel = nullptr;
  leave();

  const std::array devices{open(0), open(1)};
  EXPECT_EQ(lasting_threads(), 1);
  std::array<void*, kThreads> streams{};
  std::barrier all_ready(kThreads);
  const auto work = [&](int thread) {
    const int used = thread % 2;
    const int current = thread / 2;
    streams.at(thread) = create_stream(used);
    enter(current);
    all_ready.arrive_and_wait();
    {
      const Plan plan = devices.at(used).prepare(kProblem);
      EXPECT_TRUE(is_current(current));
      Embedding embedding;
      for (int turn = 0; turn < kLaunches; ++turn) embedding.launch(plan, streams.at(thread));
      EXPECT_TRUE(is_current(current));
      open(used).prepare(kProblem);
    }
    EXPECT_TRUE(is_current(current));
  };
  {
    std::array<std::jthread, kThreads> threads;
    for (int thread = 0; thread < kThreads; ++thread) threads.at(thread) = std::jthread(work, thread);
  }
  for (void* stream : streams)
    EXPECT_EQ(std::ranges::count(state().launches, stream, &Mock::Launch::stream), kLaunches);
  EXPECT_EQ(lasting_threads(), 1);
}

class GuestOnH100 : public GuestOnGpus {
 protected:
  static constexpr const char* kHeavy = "gemm:m=128,n=128,k=256,dtype=bf16";

  // As the mock starts, which it does afresh in a trial process.
  void SetUp() override {
    state().driver_version = Mock().driver_version;
    TW_REQUIRE_TOOL(fs::exists(nvrtc_), "NVRTC 12");
  }

 private:
  const fs::path nvrtc_ = test::dev_folder() / "nvrtc12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
  const test::ScopedVariable compiler_{"TILEWRIGHT_NVRTC", nvrtc_};
};
INSTANTIATE_TEST_SUITE_P(Vendors, GuestOnH100, testing::Values("cuda"), [](const auto& test) { return test.param; });

TEST_P(GuestOnH100, AChildTriesTheHopperTierWhileAGraphIsCaptured) {
  const Device device = open(0);
  state().capturing = true;
  // The mock runs no kernel, so the child finds the outputs unwritten.
  EXPECT_THAT(test::error_of([&] { device.prepare(kHeavy, {.tier = "hopper"}); }),
              testing::HasSubstr("row 0 of out has"));
  state().capturing = false;
  EXPECT_THAT(state().launches, testing::IsEmpty());
  EXPECT_EQ(lasting_threads(), 1);
}

TEST_P(GuestOnH100, UnderMpsNoChildIsStartedAndNoUntriedKernelRuns) {
  const test::TemporaryFolder pipes;
  const test::ScopedVariable place("CUDA_MPS_PIPE_DIRECTORY", pipes.path());
  write_file_atomically(pipes.path() / "control", "");
  EXPECT_THAT(test::error_of([&] { open(0).prepare("gemm:m=1,n=32768,k=512"); }), testing::HasSubstr("under MPS"));
}

}  // namespace
}  // namespace tilewright::api
