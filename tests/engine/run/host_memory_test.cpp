// What the engine keeps resident on `cpu` as requests come and go. resident_memory_test.py covers loading.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <numeric>

#include "engine/engine.h"
#include "support/subprocess.h"

namespace tilewright {
namespace {

// Its KV cache is large beside its weights and its arithmetic.
constexpr std::string_view kConfig = R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 16,
    "intermediate_size": 16, "num_hidden_layers": 8, "num_attention_heads": 8, "head_dim": 200})";
constexpr int64_t kPageBytes = int64_t{16} * 8 * 2 * 8 * 200 * 2;
constexpr int64_t kMegabyte = 1'000'000;

int64_t resident_bytes() {
  int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

class HostMemory : public testing::Test {
 protected:
  void start(const RunOptions& options) {
    folder_.write("config.json", kConfig);
    ModelFiles files(folder_.path());
    engine_.emplace(runtime_, files, ModelConfig::read(files), EngineLimits{.step_tokens = 64, .sequences = 128},
                    options);
    at_start_ = resident_bytes();
  }

  RequestId add(TokenId first, int64_t max_tokens) {
    Request request{.prompt = std::vector<TokenId>(33), .max_tokens = max_tokens, .ignore_eos = true};
    std::iota(request.prompt.begin(), request.prompt.end(), first);
    return engine_->add(request);
  }

  int64_t growth() const { return resident_bytes() - at_start_; }
  int64_t in_use() const { return (engine_->limits().cache_pages - engine_->status().free_pages) * kPageBytes; }

  ScratchFolder folder_;
  Runtime runtime_{"cpu"};
  std::optional<Engine> engine_;
  int64_t at_start_ = 0;
};

// Activations, the workspace and the system's pages at the edges of the cache's.
constexpr int64_t kSlack = 16 * kMegabyte;

TEST_F(HostMemory, StaysWithinThePagesInUseAndTheAllowanceOverManyRequests) {
  start({.random_weights = true});
  // Together, these leave 260 MB of prefixes.
  for (TokenId first = 0; first < 160; ++first) add(first, 1 + first % 3);
  while (!engine_->idle()) {
    engine_->step();
    ASSERT_LE(growth(), in_use() + 120 * kMegabyte + kSlack);
  }
  add(159, 1);
  EXPECT_EQ(engine_->step().started.at(0).cached_tokens, 32);
  add(0, 1);
  EXPECT_EQ(engine_->step().started.at(0).cached_tokens, 0);
}

TEST_F(HostMemory, FallsWhenRequestsAreCancelledAndLeavesTheOthersAnswersAlone) {
  const auto logprobs_of_one_among = [&](int64_t idle_cache_mb) {
    start({.random_weights = true, .idle_cache_mb = idle_cache_mb});
    constexpr RequestId kRequests = 30, kSurvivor = 13;
    for (TokenId first = 0; first < kRequests; ++first) add(first, 64);
    while (in_use() < kRequests * 3 * kPageBytes) engine_->step();
    EXPECT_GT(growth(), kRequests * 2 * kPageBytes - 3 * kPageBytes);
    for (RequestId id = 0; id < kRequests; ++id) {
      if (id != kSurvivor) engine_->cancel(id);
    }
    EXPECT_LE(growth(), in_use() + idle_cache_mb * kMegabyte + kSlack);
    std::vector<float> logprobs;
    while (!engine_->idle()) logprobs.push_back(engine_->step().outputs.at(0).token.logprob);
    return logprobs;
  };
  EXPECT_EQ(logprobs_of_one_among(0), logprobs_of_one_among(1000));
}

}  // namespace
}  // namespace tilewright
