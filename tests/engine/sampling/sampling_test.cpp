// In deterministic mode, nothing that the scheduler decides changes a draw, a penalty or a score.
#include <gmock/gmock.h>

#include <limits>
#include <map>

#include <random>

#include "engine/engine.h"
#include "support/subprocess.h"
#include "tests/support/environment.h"

namespace tilewright {
namespace {

using testing::HasSubstr;

constexpr std::string_view kConfig = R"({"model_type": "llama", "vocab_size": 12, "hidden_size": 64,
    "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2})";
constexpr EngineLimits kAlone{
    .step_tokens = 24, .sequences = 1, .context = 24, .page = 2, .prefix_caching = false, .deterministic = true};

// The vocabulary is so small that tokens repeat at once. The prompts begin alike.
std::vector<Request> mixed_requests() {
  const std::vector<TokenId> text{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9};
  const auto start = [&](int length) { return std::vector(text.begin(), text.begin() + length); };
  return {
      {start(3), 14, {.temperature = 0.3F, .seed = 1, .frequency_penalty = 2, .top_logprobs = 2}},
      {.prompt = start(13),
       .max_tokens = 9,
       .sampling = {.repetition_penalty = 1.5F, .presence_penalty = 1, .top_logprobs = 20},
       .prompt_logprobs = true},
      {start(7), 8, {.temperature = 1, .top_k = 6, .top_p = 0.9F, .min_p = 0.2F, .seed = 2}},
      {.prompt = start(5),
       .max_tokens = 12,
       .sampling = {.temperature = 0.2F, .seed = 3, .repetition_penalty = 0.5F, .frequency_penalty = 1},
       .logit_bias = {{7, 3}, {1, -100}},
       .prompt_logprobs = true},
  };
}

struct Record {
  std::map<RequestId, std::vector<std::string>> tokens;  // of the prompt and then of the answer, with every bit
  int hits = 0, resumed_while_scoring = 0, resumed_while_drawing = 0;
};

std::string spelled(const SampledToken& token) {
  std::string text = fmt::format("{} {:a}", token.id, token.logprob);
  for (const auto& [id, logprob] : token.top) text += fmt::format(", {} {:a}", id, logprob);
  return text;
}

class DeterministicSampling : public testing::Test {
 protected:
  DeterministicSampling() { folder_.write("config.json", kConfig); }

  Record run(Runtime& runtime, const EngineLimits& limits, const LaunchMode& launch_mode = {}) {
    ModelFiles files(folder_.path());
    Engine engine(runtime, files, ModelConfig::read(files), limits,
                  {.launch_mode = launch_mode, .random_weights = true});
    for (Request request : requests_) {
      request.ignore_eos = true;
      engine.add(request);
    }
    Record record;
    while (!engine.idle()) add(engine.step(), record);
    for (RequestId id = 0; id < std::ssize(requests_); ++id) {
      EXPECT_EQ(std::ssize(record.tokens[id]), scored_count(id) + requests_[id].max_tokens) << "request " << id;
    }
    return record;
  }

 private:
  int64_t scored_count(RequestId id) const {
    return requests_[id].prompt_logprobs ? std::ssize(requests_[id].prompt) - 1 : 0;
  }

  void add(const StepResult& step, Record& record) const {
    for (const auto& [id, cached] : step.started) {
      const int64_t known = std::ssize(record.tokens[id]);
      record.hits += cached > 0 ? 1 : 0;
      record.resumed_while_scoring += known > 0 && known < scored_count(id) ? 1 : 0;
      record.resumed_while_drawing += known > scored_count(id) && requests_[id].sampling.has_penalties() ? 1 : 0;
    }
    for (const auto& [id, tokens] : step.prompt_scores) {
      for (const SampledToken& token : tokens) {
        EXPECT_EQ(token.id, requests_[id].prompt.at(record.tokens[id].size() + 1));
        record.tokens[id].push_back(spelled(token));
      }
    }
    for (const Output& output : step.outputs) record.tokens[output.request].push_back(spelled(output.token));
  }

  ScratchFolder folder_;
  std::vector<Request> requests_ = mixed_requests();
};

TEST_F(DeterministicSampling, GivesTheSameBitsUnderAnyLimitsOnCpu) {
  Runtime runtime("cpu");
  const Record alone = run(runtime, kAlone);
  Record all;
  std::mt19937 random(1);
  const auto upto = [&](int max) { return 1 + static_cast<int64_t>(random() % max); };
  for (int round = 0; round < 40; ++round) {
    EngineLimits limits = kAlone;
    limits.step_tokens = upto(round % 2 == 0 ? 4 : 30);
    limits.sequences = 1 + upto(3);
    limits.cache_pages = 10 + upto(6);
    limits.logit_rows = upto(8);
    limits.prefix_caching = round % 4 < 3;
    const Record crowded = run(runtime, limits);
    ASSERT_EQ(crowded.tokens, alone.tokens) << "round " << round;
    all.hits += crowded.hits;
    all.resumed_while_scoring += crowded.resumed_while_scoring;
    all.resumed_while_drawing += crowded.resumed_while_drawing;
  }
  EXPECT_GT(all.hits, 10);
  EXPECT_GT(all.resumed_while_scoring, 2);
  EXPECT_GT(all.resumed_while_drawing, 10);
}

TEST_F(DeterministicSampling, GivesTheSameBitsWithGraphsAndOverlapOnAnEmulatedGpu) {
  if (!test::long_mode()) GTEST_SKIP() << "it compiles a whole model for the emulator; tools/test --long runs it";
  Runtime runtime("emu:sm_80");
  EngineLimits limits = kAlone;
  limits.step_tokens = limits.sequences = 3;
  limits.cache_pages = 12;
  limits.prefix_caching = true;
  const Record crowded = run(runtime, limits);
  EXPECT_GT(crowded.hits, 0);
  EXPECT_GT(crowded.resumed_while_drawing, 0);
  EXPECT_EQ(crowded.tokens, run(runtime, kAlone, {.cuda_graphs = false, .overlap = false}).tokens);
}

// No flag and no JSON can spell these.
TEST(SamplingSettings, AreRefusedByNameIfTheyAreNanOrNegative) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const auto refusal = [](const SamplingParams& sampling, const std::vector<LogitBias>& biases = {}) {
    return test::error_of([&] { check_request({.prompt = {1}, .sampling = sampling, .logit_bias = biases}, 9, 9); });
  };
  EXPECT_THAT(refusal({.min_p = kNan}), HasSubstr("min_p is nan"));
  EXPECT_THAT(refusal({.repetition_penalty = kNan}), HasSubstr("repetition_penalty is nan"));
  EXPECT_THAT(refusal({.presence_penalty = kNan}), HasSubstr("presence_penalty is nan"));
  EXPECT_THAT(refusal({.frequency_penalty = kNan}), HasSubstr("frequency_penalty is nan"));
  EXPECT_THAT(refusal({.top_logprobs = -1}), HasSubstr("top_logprobs is -1"));
  EXPECT_THAT(refusal({}, {{2, kNan}}), HasSubstr("the logit_bias of token 2 is nan"));
  EXPECT_THAT(refusal({}, {{-1, 0}}), HasSubstr("logit_bias has the token id -1"));
}

}  // namespace
}  // namespace tilewright
