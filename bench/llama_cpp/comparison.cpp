#include "bench/llama_cpp/comparison.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <limits>
#include <numeric>
#include <random>

#include "support/error.h"

namespace tilewright::beside {
namespace {

constexpr int kTrialSamples = 3;
constexpr std::string_view kText =
    "A GEMM reads each weight once for a whole batch of tokens. With one token, the processor mostly waits "
    "for memory, and with several hundred it mostly multiplies. An engine therefore needs two kinds of kernel.";

std::vector<Tokens> random_prompts(int streams, int tokens, int64_t vocabulary) {
  std::minstd_rand random;
  std::vector<Tokens> prompts(streams, Tokens(tokens));
  for (Tokens& prompt : prompts) {
    std::ranges::generate(prompt, [&] { return static_cast<int32_t>(random() % vocabulary); });
  }
  return prompts;
}

double now_us(bool cpu_time) {
  timespec now{};
  clock_gettime(cpu_time ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

double tokens_per_s(const Workload& workload, double sample_us) {
  return workload.streams * (workload.steps == 0 ? workload.prompt_tokens : workload.steps) * 1e6 / sample_us;
}

// Relative to the spread of the reference, since adding a constant to all the logits changes nothing.
double row_error(std::span<const float> row, std::span<const float> reference) {
  const double mean = std::accumulate(reference.begin(), reference.end(), 0.0) / static_cast<double>(reference.size());
  double error = 0, spread = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    error += std::pow(row[i] - reference[i], 2);
    spread += std::pow(reference[i] - mean, 2);
  }
  return std::sqrt(error / spread);
}

std::string describe(const LlamaSettings& settings) {
  return fmt::format("{}, flash attention {}{}", std::filesystem::path(settings.gguf).stem().string(),
                     settings.flash_attention ? "on" : "off", settings.unified_cache ? ", unified cache" : "");
}

std::string_view verdict(bool met) { return met ? "met" : "MISSED"; }

}  // namespace

Matchup matchup_for(const std::string& quantization) {
  const auto workloads = [](double decode, double prefill, double streams) {
    return std::vector<Workload>{{"decode", 1, 32, 16, decode},
                                 {"long-decode", 1, 1024, 16, decode},
                                 {"prefill", 1, 512, 0, prefill},
                                 {"streams", 16, 32, 8, streams}};
  };
  // Rounding activations to bf16 moves a row of logits by a few hundredths.
  if (quantization.empty()) return {quantization, {"f16.gguf", "bf16.gguf"}, 0.1, workloads(1.0, 1.1, 1.4)};
  // Both round by one rule, but llama.cpp's scales are fp16, and it quantises activations to 8 bits.
  if (quantization == "int4") return {quantization, {"q4_0.gguf"}, 0.3, workloads(1.1, 1.0, 1.0)};
  fail(ErrorKind::invalid_input, "--quantization takes only int4");
}

Comparison::Comparison(const Options& options)
    : options_(options), model_(options.model, {.quantization = options.matchup.quantization}) {
  SharedLibrary(options.plugin).bind(open_llama_, kOpenLlamaSide);
  fmt::print("{} on {}, {} time, {} pairs\n", options.model, model_.device().key,
             options.cpu_time ? "processor" : "wall", options.pairs);
}

bool Comparison::check_memory() {
  constexpr int kStreams = 16, kContext = 64, kSteps = 2;
  constexpr double kAllowance = 200e6;
  const std::unique_ptr<Side> side = model_.open(kStreams, static_cast<int>(EngineLimits().context));
  side->start(random_prompts(kStreams, kContext - 2 * kSteps, model_.vocabulary()), kSteps);
  side->step();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double peak = static_cast<double>(usage.ru_maxrss) * 1024;
  const auto weights = static_cast<double>(model_.weight_bytes());
  const auto pages = static_cast<double>(model_.cache_bytes(kStreams, kContext));
  const bool met = peak <= weights + pages + kAllowance;
  fmt::print("memory: a peak of {:.0f} MB = weights {:.0f} + KV pages {:.0f} + {:.0f}; at most {:.0f}: {}\n",
             peak / 1e6, weights / 1e6, pages / 1e6, (peak - weights - pages) / 1e6, kAllowance / 1e6, verdict(met));
  return met;
}

bool Comparison::check_logits() {
  constexpr int kForcedTokens = 8;
  const double limit = options_.matchup.max_logit_error;
  Tokens prompt = model_.encode(kText);
  const Tokens forced(prompt.end() - kForcedTokens, prompt.end());
  prompt.resize(prompt.size() - kForcedTokens);
  const std::vector<float> ours = model_.logits(prompt, forced);
  const auto width = static_cast<size_t>(model_.vocabulary());
  bool all_met = true;
  for (const LlamaSettings& settings : llama_variants(1, static_cast<int>(kText.size()))) {
    const std::vector<float> theirs = open_llama(settings)->logits(prompt, forced);
    if (theirs.size() != ours.size()) fail(ErrorKind::invalid_input, "{} has another vocabulary", settings.gguf);
    std::vector<double> errors;
    for (size_t at = 0; at < ours.size(); at += width) {
      errors.push_back(row_error({&ours[at], width}, {&theirs[at], width}));
    }
    const bool met = std::ranges::all_of(errors, [&](double error) { return error <= limit; });
    fmt::print("logits: within {:.3f} of llama.cpp's ({}); at most {}: {}\n", std::ranges::max(errors),
               describe(settings), limit, verdict(met));
    all_met = all_met && met;
  }
  return all_met;
}

bool Comparison::check_speed(const Workload& workload) {
  const LlamaSettings settings = fastest_llama(workload);
  const std::unique_ptr<Side> theirs = open_llama(settings);
  const std::unique_ptr<Side> ours = model_.open(workload.streams, context_of(workload));
  std::vector<double> their_times;
  const tuner::Sampler sample_theirs = sampler(*theirs, workload);
  tuner::PairedTimes times([&] { return their_times.emplace_back(sample_theirs()); }, sampler(*ours, workload));
  while (times.pairs() < options_.pairs) times.add_pair();
  const tuner::Estimate ratio = times.ratio();
  const bool met = ratio.median >= workload.target;
  fmt::print("{}: {:.1f} tokens/s against {:.1f} ({}): {:.2f} times [{:.2f}, {:.2f}]; at least {:.1f}: {}\n",
             workload.name, tokens_per_s(workload, times.baseline_us()),
             tokens_per_s(workload, tuner::estimate(their_times).median), describe(settings), ratio.median, ratio.low,
             ratio.high, workload.target, verdict(met));
  return met;
}

std::vector<LlamaSettings> Comparison::llama_variants(int streams, int context) const {
  std::vector<LlamaSettings> variants;
  for (const std::string& file : options_.matchup.gguf_files) {
    for (const bool flash_attention : {false, true}) {
      for (const bool unified_cache : {false, true}) {
        if (unified_cache && streams == 1) continue;
        variants.push_back({(options_.converted / file).string(), flash_attention, unified_cache, streams, context,
                            model_.device().compute_units});
      }
    }
  }
  return variants;
}

std::unique_ptr<LlamaSide> Comparison::open_llama(const LlamaSettings& settings) const {
  return std::unique_ptr<LlamaSide>(open_llama_.call(settings));
}

// By each one's best sample, which a passing disturbance doesn't move.
LlamaSettings Comparison::fastest_llama(const Workload& workload) const {
  LlamaSettings fastest;
  double min_us = std::numeric_limits<double>::infinity();
  for (const LlamaSettings& settings : llama_variants(workload.streams, context_of(workload))) {
    const std::unique_ptr<Side> side = open_llama(settings);
    const tuner::Sampler sample = sampler(*side, workload);
    double best_us = sample();
    for (int i = 1; i < std::min(kTrialSamples, options_.pairs); ++i) best_us = std::min(best_us, sample());
    fmt::print(stderr, "  llama.cpp's {} ({}): {:.1f} tokens/s\n", workload.name, describe(settings),
               tokens_per_s(workload, best_us));
    if (best_us < min_us) fastest = settings;
    min_us = std::min(min_us, best_us);
  }
  return fastest;
}

// The prompt, a step to warm up, the samples and the last token drawn.
int Comparison::context_of(const Workload& workload) const {
  return workload.prompt_tokens + 1 + workload.steps * options_.pairs + 1;
}

tuner::Sampler Comparison::sampler(Side& side, const Workload& workload) const {
  const std::vector<Tokens> prompts = random_prompts(workload.streams, workload.prompt_tokens, model_.vocabulary());
  side.start(prompts, workload.steps == 0 ? 0 : 1 + workload.steps * options_.pairs);
  if (workload.steps != 0) side.step();
  return [&side, workload, prompts, cpu_time = options_.cpu_time] {
    const double start = now_us(cpu_time);
    if (workload.steps == 0) side.start(prompts, 0);
    for (int i = 0; i < workload.steps; ++i) side.step();
    return now_us(cpu_time) - start;
  };
}

}  // namespace tilewright::beside
