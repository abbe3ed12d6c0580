#pragma once

#include <gmock/gmock.h>

#include <cstring>

#include "backends/cuda/cuda_driver.h"
#include "backends/hip/hip_driver.h"
#include "engine/engine.h"
#include "support/shared_library.h"
#include "support/subprocess.h"
#include "tests/backends/gpu/mock.h"
#include "tests/engine/mock_jit.h"
#include "tests/support/environment.h"

// An engine over a mock driver, which runs no kernel and fails the calls that a test names.
namespace tilewright::test {

constexpr std::string_view kSmallLlama = R"({"model_type": "llama", "vocab_size": 64, "hidden_size": 64,
    "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 8192})";
constexpr int kLaunchFailed = 719;

// Its parameter is "cuda" or "hip".
class MockEngine : public testing::TestWithParam<std::string> {
 protected:
  MockEngine() {
    const auto library = build_folder() / "tests/mocks" / (is_cuda() ? "libcuda.so.1" : "libamdhip64.so.6");
    EntryPoint<Mock*()> get_state;
    SharedLibrary(library).bind(get_state, "mock_state");
    state_ = get_state.call();
    *state_ = Mock();
    runtime_.emplace((is_cuda() ? load_cuda_driver(library) : load_hip_driver(library))->open(0),
                     std::make_shared<MockJit>(), std::make_shared<ConfigDatabase>());
    folder_.write("config.json", kSmallLlama);
  }

  void TearDown() override {
    state_->injected.clear();
    runtime_.reset();
    EXPECT_THAT(state_->misuses, testing::IsEmpty());
    EXPECT_EQ(state_->objects.size(), 0);
  }

  static bool is_cuda() { return GetParam() == "cuda"; }
  void fail_call(const char* cuda, const char* hip) { state_->injected[is_cuda() ? cuda : hip] = kLaunchFailed; }

  std::unique_ptr<Engine> start(const LaunchMode& launch_mode = {}, int64_t context = 600) {
    ModelFiles files(folder_.path());
    auto engine = std::make_unique<Engine>(*runtime_, files, ModelConfig::read(files),
                                           EngineLimits{.step_tokens = 8, .sequences = 4, .context = context},
                                           RunOptions{.launch_mode = launch_mode, .random_weights = true});
    for (const auto& [handle, object] : state_->objects) {
      if (object.kind == "memory") std::memset(handle, 0, object.bytes);
    }
    return engine;
  }

  // The mock serves one thread.
  ScopedVariable one_thread_{"OMP_NUM_THREADS", "1"};
  ScratchFolder folder_;
  Mock* state_;
  std::optional<Runtime> runtime_;
};

}  // namespace tilewright::test
