#include "tools/cli/options/deployment.h"

#include <algorithm>

#include "core/problem.h"
#include "support/strings.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

using Words = std::vector<std::string_view>;

// Whether `given` is one of `yes`. Throws unless it is one of those or of `no`.
bool choice(std::string_view flag, const std::string& given, const Words& yes, const Words& no) {
  const std::string word = to_lower(trim(given));
  const auto is_in = [&](const Words& words) { return std::ranges::find(words, word) != words.end(); };
  if (is_in(yes) || is_in(no)) return is_in(yes);
  fail(ErrorKind::invalid_input, "{} is {}; expected one of {}, {}", flag, in_quotes(given), join(yes, ", "),
       join(no, ", "));
}

Option& declare_off(Options& options, std::string_view flag, bool& value, std::string_view help) {
  Option& option = options.custom(flag, [&value](const std::string&) { value = false; }, help);
  option.kind = Option::Kind::flag;
  return option;
}

}  // namespace

void DeploymentOptions::declare(Options& options) {
  declare_model(options);
  declare_limits(options);
  declare_modes(options);
  declare_running(options);
  declare_precision(options);
  declare_parallelism(options);
  declare_ignored(options);
}

Deployment DeploymentOptions::read() const {
  if (!ignored_.empty()) print_note(fmt::format("These flags change nothing here: {}", join(ignored_, " ")));
  return asked();
}

Deployment DeploymentOptions::asked() const {
  Deployment asked = deployment_;
  Parallelism& parallelism = asked.parallelism;
  parallelism.expert_parallel |= shares_experts_;
  if (!shares_experts_ || parallelism.data == 1 || parallelism.data_attention) return asked;
  // vLLM's replicas then share one set of experts, which makes them attention groups. Its sizes are those of each.
  if (parallelism.processes() > kMaxRanks) parallelism.check();
  parallelism.data_attention = true;
  for (int64_t* size : {&parallelism.ranks, &asked.sequences, &asked.step_tokens}) *size *= parallelism.data;
  return asked;
}

void DeploymentOptions::declare_model(Options& options) {
  Deployment& asked = deployment_;
  const auto set_overrides = [&asked](const std::string& given) {
    asked.config_overrides = JsonValue::parse(given, "--hf-overrides");
    if (!asked.config_overrides.is_object()) asked.config_overrides.refuse("expected an object");
  };
  options.custom("--hf-overrides JSON", set_overrides, "An object whose keys replace those of config.json").aliases = {
      "--json-model-override-args"};
  options.flag("--skip-tokenizer-init", asked.skips_tokenizer, "Load no tokenizer, and deal in token ids alone");
}

void DeploymentOptions::declare_limits(Options& options) {
  Deployment& asked = deployment_;
  options.integer("--context N", asked.context, 1, kLargestSize, "The most tokens in one sequence of the model")
      .aliases = {"--context-length", "--max-model-len"};
  options.integer("--sequences N", asked.sequences, 1, kLongestList, "The most sequences that run at once").aliases = {
      "--max-running-requests", "--max-num-seqs"};
  Option& step = options.integer("--step-tokens N", asked.step_tokens, 1, kLargestSize, "The most tokens in one step");
  step.aliases = {"--chunked-prefill-size", "--max-num-batched-tokens"};
  // SGLang's way to switch chunks off.
  step.assign = [&asked, assign = step.assign](const std::string& given) {
    trim(given) == "-1" ? void(asked.chunks_prompts = false) : assign(given);
  };
  declare_off(options, "--no-enable-chunked-prefill", asked.chunks_prompts,
              "Make a step large enough for a whole prompt");
  options.integer("--page-size N", asked.page, 1, kLargestSize, "The tokens in a page of the KV cache").aliases = {
      "--block-size"};
  options.integer("--cache-tokens N", asked.cache_tokens, 1, kLargestSize, "The most tokens in the KV cache")
      .aliases = {"--max-total-tokens"};
}

void DeploymentOptions::declare_modes(Options& options) {
  Deployment& asked = deployment_;
  declare_off(options, "--no-enable-prefix-caching", asked.caches_prefixes,
              "Compute every prompt in full, even if it begins like an earlier one")
      .aliases = {"--disable-radix-cache"};
  options.flag("--deterministic", asked.deterministic, "Give a prompt the same bits however it is batched").aliases = {
      "--enable-deterministic-inference"};
}

void DeploymentOptions::declare_running(Options& options) {
  RunOptions& asked = deployment_.run;
  options.real("--mem-fraction-static F", asked.memory_fraction, 0, 1, "The share of the device's memory to plan for")
      .aliases = {"--gpu-memory-utilization"};
  options.integer("--idle-cache-mb N", asked.idle_cache_mb, 0, kLargestSize,
                  "On cpu, the most memory that cached prefixes keep while no sequence uses them");
  declare_off(options, "--disable-cuda-graph", asked.pacing.graphs, "Launch every kernel of a decode step by itself")
      .aliases = {"--enforce-eager"};
  declare_off(options, "--disable-overlap-schedule", asked.pacing.overlap, "Wait for a step before planning the next")
      .aliases = {"--no-async-scheduling"};
  const auto set_format = [&asked](const std::string& given) {
    asked.random_weights = choice("--load-format", given, {"dummy"}, {"auto", "safetensors"});
  };
  options.custom("--load-format F", set_format, "dummy takes random weights, and needs only config.json");
}

void DeploymentOptions::declare_precision(Options& options) {
  PrecisionOptions& asked = deployment_.precision;
  const auto set_dtype = [&asked](const std::string& given) {
    if (to_lower(trim(given)) == "auto") return;
    const bool is_fp16 = choice("--dtype", given, {"float16", "half", "fp16"}, {"bfloat16", "bf16", "auto"});
    asked.dtype = is_fp16 ? DType::fp16 : DType::bf16;
  };
  const auto set_weights = [&asked](const std::string& given) {
    asked.fp8_weights = choice("--quantization", given, {"fp8"}, {"none"});
  };
  const auto set_cache = [&asked](const std::string& given) {
    asked.fp8_cache = choice("--kv-cache-dtype", given, {"fp8", "fp8_e4m3"}, {"auto", "bfloat16", "bf16", "float16"});
    const std::string word = to_lower(trim(given));
    if (!asked.fp8_cache && word != "auto") asked.cache_dtype = word == "float16" ? DType::fp16 : DType::bf16;
  };
  options.custom("--dtype T", set_dtype, "Compute in bfloat16 or float16 (default: as config.json says)");
  options.custom("--quantization Q", set_weights, "fp8 quantises a 16-bit checkpoint at load").aliases = {"-q"};
  options.custom("--kv-cache-dtype T", set_cache, "fp8, or auto for the type that the model computes in");
}

void DeploymentOptions::declare_parallelism(Options& options) {
  Parallelism& asked = deployment_.parallelism;
  options.integer("--tp-size N", asked.ranks, 1, kMaxRanks, "The ranks that split the model").aliases = {
      "--tp", "-tp", "--tensor-parallel-size"};
  options.flag("--enable-ep-moe", asked.expert_parallel, "Give each rank whole experts");
  options.flag("--enable-expert-parallel", shares_experts_, "The same, over the ranks of all replicas, as in vLLM");
  options.integer("--ep-size N", asked.expert, 1, kMaxRanks, "The same, if N is the number of ranks").aliases = {
      "--ep", "--expert-parallel-size"};
  options.integer("--dp-size N", asked.data, 1, kMaxRanks, "Replicas of the model").aliases = {"--dp", "-dp",
                                                                                               "--data-parallel-size"};
  options.flag("--enable-dp-attention", asked.data_attention,
               "Make those replicas of attention alone, on the same ranks");
  options.integer("--moe-dense-tp-size N", asked.dense, 1, kMaxRanks, "1 replicates the dense MLPs among experts");
  options.real("--watchdog-timeout S", deployment_.run.watchdog_seconds, 1, 1e9,
               "With several ranks, the seconds that a step may make no progress");
  const auto refuse_machines = [](const std::string& given) {
    if (trim(given) == "1") return;
    fail(ErrorKind::invalid_input,
         "mpirun or srun joins machines here; have it start this command once for each rank, without --nnodes, "
         "--node-rank and --dist-init-addr");
  };
  options.custom("--nnodes N", refuse_machines, "").hidden = true;
}

// So that a server's command line can be pasted whole.
void DeploymentOptions::declare_ignored(Options& options) {
  const auto ignore = [&](Option& option) -> Option& {
    option.assign = [this, name = option.name, check = option.assign](const std::string& given) {
      if (check) check(given);
      ignored_.push_back(name);
    };
    option.hidden = true;
    return option;
  };
  for (const char* name :
       {"--trust-remote-code", "--enable-mla", "--disable-custom-all-reduce", "--enable-prefix-caching",
        "--enable-chunked-prefill", "--enable-metrics", "--disable-log-requests"}) {
    ignore(options.custom(name, nullptr, "")).kind = Option::Kind::flag;
  }
  for (const std::string name :
       {"--max-seq-len-to-capture", "--host", "--port", "--served-model-name", "--api-key", "--max-queued-requests",
        "--max-body-bytes", "--max-answer-bytes", "--idle-timeout", "--allowed-origins", "--allowed-hosts",
        "--sampling-defaults", "--generation-config", "--node-rank", "--dist-init-addr"}) {
    // `serve` has declared its own.
    if (std::ranges::count(options.all(), name, &Option::name) == 0) ignore(options.custom(name + " X", nullptr, ""));
  }
}

std::string problem_flags(const Deployment& deployment, const EngineLimits& limits) {
  const int64_t groups = deployment.parallelism.attention_groups();
  std::string flags = fmt::format("--context {}", limits.context);
  if (deployment.sequences != 0) flags += fmt::format(" --sequences {}", limits.sequences * groups);
  if (deployment.step_tokens != 0 || !deployment.chunks_prompts) {
    flags += fmt::format(" --step-tokens {}", limits.step_tokens * groups);
  }
  if (deployment.page != 0) flags += fmt::format(" --page-size {}", limits.page);
  const PrecisionOptions& precision = deployment.precision;
  if (precision.dtype) flags += *precision.dtype == DType::fp16 ? " --dtype float16" : " --dtype bfloat16";
  if (precision.fp8_weights) flags += " --quantization fp8";
  if (precision.fp8_cache) flags += " --kv-cache-dtype fp8";
  if (deployment.config_overrides) {
    // JSON can spell a quote in a way that the shell leaves alone.
    flags += " --hf-overrides '" + join(split(deployment.config_overrides.dump(), '\''), "\\u0027") + "'";
  }
  if (!deployment.parallelism.is_one_device()) flags += " " + deployment.parallelism.flags();
  return flags;
}

}  // namespace tilewright::cli
