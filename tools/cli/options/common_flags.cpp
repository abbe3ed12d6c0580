#include "tools/cli/options/common_flags.h"

#include <algorithm>
#include <limits>
#include <random>

#include "engine/config/quantization/quantization.h"
#include "support/file_descriptor.h"
#include "tools/cli/options/lengths.h"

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

// An empty one, as from a shell variable that was never set, would mean the default.
CLI::Option* add_name(CLI::App& app, const std::string& names, std::string& value, const std::string& help) {
  return app.add_option(names, help)->each([&value, flag = names.substr(0, names.find(','))](const std::string& given) {
    if (trim(given).empty()) fail(ErrorKind::invalid_input, "{} is empty", flag);
    value = given;
  });
}

void add_model_flags(CLI::App& app, Deployment& asked) {
  const auto set_overrides = [&asked](const std::string& given) {
    asked.config_overrides = JsonValue::parse(given, "--hf-overrides");
    if (!asked.config_overrides.is_object()) asked.config_overrides.refuse("expected an object");
  };
  app.add_option("--hf-overrides,--json-model-override-args", "An object whose keys replace those of config.json")
      ->each(set_overrides)
      ->type_name("JSON");
  add_name(app, "--revision", asked.revision, "A branch, a tag or a commit of a model on the hub")->type_name("NAME");
  const auto refuse_file = [](const std::string& given) {
    if (is_file(given)) fail(ErrorKind::invalid_input, "--tokenizer is the file {}; name its folder", in_quotes(given));
  };
  CLI::Option* tokenizer = add_name(app, "--tokenizer,--tokenizer-path", asked.tokenizer,
                                    "Another folder or hub name for the tokenizer and the chat template");
  tokenizer->each(refuse_file)->type_name("M");
  add_name(app, "--tokenizer-revision", asked.tokenizer_revision, "As --revision, for the tokenizer")
      ->type_name("NAME");
  app.add_flag("--skip-tokenizer-init", asked.skips_tokenizer, "Load no tokenizer, and deal in token ids alone")
      ->excludes(tokenizer);
}

void add_scheduling_flags(CLI::App& app, Deployment& asked) {
  const auto set_context = [&asked](const std::string& given) {
    asked.wants_longest_context = to_lower(trim(given)) == "auto" || trim(given) == "-1";
    if (!asked.wants_longest_context) asked.context = read_length("--context (--max-model-len)", given, ", or auto");
  };
  app.add_option("--context,--context-length,--max-model-len", "The maximum tokens in a sequence, such as 32K, or auto")
      ->each(set_context)
      ->type_name("N");
  add_number(app, "--sequences,--max-running-requests,--max-num-seqs", asked.sequences, 1, kLongestList,
             "The maximum sequences that run at once");
  const auto set_step_tokens = [&asked](const std::string& given) {
    if (trim(given) == "-1") {
      asked.chunked_prefill = false;  // SGLang's way to switch chunked prefill off
    } else {
      asked.step_tokens = read_length("--step-tokens", given);
    }
  };
  app.add_option("--step-tokens,--chunked-prefill-size,--max-num-batched-tokens", "The maximum tokens in one step")
      ->each(set_step_tokens)
      ->type_name("N");
  app.add_flag_callback(
      "--no-enable-chunked-prefill", [&asked] { asked.chunked_prefill = false; },
      "Make a step large enough for a whole prompt");
  add_number(app, "--page-size,--block-size", asked.page, 1, kLargestSize, "The tokens in a page of the KV cache");
  app.add_option("--cache-tokens,--max-total-tokens", "The maximum tokens in the KV cache")
      ->each([&asked](const std::string& given) { asked.cache_tokens = read_length("--cache-tokens", given); })
      ->type_name("N");
  app.add_flag_callback(
      "--no-enable-prefix-caching,--disable-radix-cache", [&asked] { asked.prefix_caching = false; },
      "Compute every prompt in full, even if it begins like an earlier one");
  app.add_flag("--deterministic,--enable-deterministic-inference", asked.deterministic,
               "Give a prompt the same bits however it is batched");
}

void add_run_flags(CLI::App& app, RunOptions& asked) {
  add_number(app, "--mem-fraction-static,--gpu-memory-utilization", asked.memory_fraction, 0, 1,
             "The fraction of the device's memory to plan for");
  add_number(app, "--idle-cache-mb", asked.idle_cache_mb, 0, kLargestSize,
             "On cpu, the maximum memory that cached prefixes keep while no sequence uses them");
  app.add_flag_callback(
      "--disable-cuda-graph,--enforce-eager", [&asked] { asked.launch_mode.cuda_graphs = false; },
      "Launch every kernel of a decode step by itself");
  app.add_flag_callback(
      "--disable-overlap-schedule,--no-async-scheduling", [&asked] { asked.launch_mode.overlap = false; },
      "Wait for a step before planning the next");
  const auto set_format = [&asked](const std::string& given) {
    asked.random_weights = choice("--load-format", given, {"dummy"}, {"auto", "safetensors"});
  };
  app.add_option("--load-format", "dummy takes random weights, and needs only config.json")
      ->each(set_format)
      ->type_name("FORMAT");
  add_number(app, "--watchdog-timeout", asked.watchdog_seconds, 1, 1e9,
             "With several ranks, the seconds that a step may make no progress");
}

void add_precision_flags(CLI::App& app, PrecisionOptions& asked) {
  const auto set_dtype = [&asked](const std::string& given) {
    if (to_lower(trim(given)) == "auto") return;
    const bool is_fp16 = choice("--dtype", given, {"float16", "half", "fp16"}, {"bfloat16", "bf16", "auto"});
    asked.dtype = is_fp16 ? DType::fp16 : DType::bf16;
  };
  const auto set_weights = [&asked](const std::string& given) {
    Words names = Quantization::maker_names();
    names.insert(names.begin(), "int4");
    asked.quantization = choice("--quantization", given, names, {"none"}) ? to_lower(trim(given)) : "";
  };
  const auto set_cache = [&asked](const std::string& given) {
    asked.fp8_cache = choice("--kv-cache-dtype", given, {"fp8", "fp8_e4m3"}, {"auto", "bfloat16", "bf16", "float16"});
    const std::string word = to_lower(trim(given));
    if (!asked.fp8_cache && word != "auto") asked.cache_dtype = word == "float16" ? DType::fp16 : DType::bf16;
  };
  app.add_option("--dtype", "Compute in bfloat16 or float16 (default: as config.json says)")
      ->each(set_dtype)
      ->type_name("TYPE");
  app.add_option("--quantization", "fp8 or int4 quantises a 16-bit checkpoint at load; also -q")
      ->each(set_weights)
      ->type_name("TYPE");
  app.add_option("--kv-cache-dtype", "fp8, the type that the model computes in, or auto for what the checkpoint says")
      ->each(set_cache)
      ->type_name("TYPE");
}

void add_parallelism_flags(CLI::App& app, Parallelism& asked, bool& shares_experts) {
  add_number(app, "--tp-size,--tp,--tensor-parallel-size", asked.tp_size, 1, kMaxRanks,
             "The ranks that split the model; also -tp");
  app.add_flag("--enable-ep-moe", asked.expert_parallel, "Give each rank whole experts");
  app.add_flag("--enable-expert-parallel", shares_experts, "The same, over the ranks of all replicas, as in vLLM");
  add_number(app, "--ep-size,--ep,--expert-parallel-size", asked.ep_size, 1, kMaxRanks,
             "The same, if N is the number of ranks");
  add_number(app, "--dp-size,--dp,--data-parallel-size", asked.dp_size, 1, kMaxRanks,
             "Replicas of the model; also -dp");
  app.add_flag("--enable-dp-attention", asked.dp_attention,
               "Make those replicas of attention alone, on the same ranks");
  add_number(app, "--moe-dense-tp-size", asked.moe_dense_tp_size, 1, kMaxRanks,
             "1 replicates the dense MLPs among experts");
}

void add_biases(std::string_view text, std::vector<LogitBias>& biases) {
  for (const std::string_view pair : split(text, ',')) {
    const size_t sign = pair.find('=');
    const auto id = parse_integer(trim(pair.substr(0, sign)));
    const auto bias = sign == std::string_view::npos ? std::nullopt : parse_real(trim(pair.substr(sign + 1)));
    if (!id || *id < 0 || *id > kLargestSize || !bias) {
      fail(ErrorKind::invalid_input, "--logit-bias has {}; expected token ids with biases, such as 15=-100,7=2.5",
           in_quotes(pair));
    }
    biases.push_back({static_cast<TokenId>(*id), static_cast<float>(*bias)});
  }
}

}  // namespace

CLI::Option* add_optional(CLI::App& app, const std::string& names, std::optional<std::string>& value,
                          const std::string& help) {
  return app.add_option_function<std::string>(names, [&value](const std::string& given) { value = given; }, help);
}

void add_device_flag(CLI::App& app, std::string& device) {
  app.add_option("--device", device, "cuda:N, hip:N, emu:ARCH or cpu (default: the first GPU, or else cpu)");
}

void add_json_flag(CLI::App& app, bool& json) { app.add_flag("--json", json, "Print one JSON object a line"); }

void add_all_buckets_flag(CLI::App& app, bool& all_buckets) {
  app.add_flag("--all-buckets", all_buckets, "Also take each smaller size bucket of a problem");
}

void add_tier_flag(CLI::App& app, PlanOptions& plan) {
  app.add_option("--tier", "Use only this tier: hopper, matrix, portable or simd")
      ->each([&plan](const std::string& name) { plan.tier = parse_tier(name); })
      ->type_name("TIER");
}

void add_config_flag(CLI::App& app, PlanOptions& plan) {
  app.add_option("--config", "Use this config, KERNEL:NAME=NUMBER,...; missing parameters take their defaults")
      ->each([&plan](const std::string& text) { plan.config = Config::parse(text); })
      ->type_name("CONFIG");
}

void add_problem_flags(CLI::App& app, ProblemOptions& problems) {
  app.add_option("PROBLEM", problems.lines, "A problem line, such as gemm:m=7,n=2112,k=7168");
  // A flag is repeated for each of its values, so that it can't swallow the problems after it.
  app.add_option("--file", problems.files, "Problem lines, one a line, with # comments; - is standard input")
      ->allow_extra_args(false)
      ->option_text("FILE");
  PeerOptions& peers = problems.peers;
  app.add_option("--from", peers.folders, "The shapes of SGLang's and vLLM's config files, in this folder or below")
      ->allow_extra_args(false)
      ->option_text("DIR");
  add_number(app, "--moe-hidden", peers.moe.hidden, 1, kLargestSize,
             "For --from: the hidden size, which MoE files lack");
  add_number(app, "--moe-top-k", peers.moe.top_k, 1, kLargestSize, "For --from: experts a token, which MoE files lack");
  add_optional(app, "--model,--model-path", problems.model,
               "The problems of a model, from its folder or hub name; only config.json is read");
  add_deployment_flags(app, problems.deployment);
}

void add_deployment_flags(CLI::App& app, DeploymentOptions& options) {
  add_model_flags(app, options.given);
  add_scheduling_flags(app, options.given);
  add_run_flags(app, options.given.run);
  add_precision_flags(app, options.given.precision);
  add_parallelism_flags(app, options.given.parallelism, options.shares_experts);
}

void add_chat_flags(CLI::App& app, ChatFlags& chat) {
  app.add_option("--chat-template", "A Jinja file, or the template itself, in place of the model's")
      ->each([&chat](const std::string& given) { chat.set_template(given); })
      ->type_name("FILE");
  app.add_option("--default-chat-template-kwargs", "Variables of the template, where a chat is silent")
      ->each([&chat](const std::string& given) { chat.set_variables(given); })
      ->type_name("JSON");
}

void add_sampling_flags(CLI::App& app, Request& request) {
  SamplingParams& sampling = request.sampling;
  add_number(app, "--max-tokens", request.max_tokens, 1, kLargestSize, "The maximum tokens in an answer");
  app.add_flag("--ignore-eos", request.ignore_eos, "Go on past the model's end token");
  add_number(app, "--temperature", sampling.temperature, 0, 1000, "0 always takes the likeliest token");
  add_number(app, "--top-k", sampling.top_k, -1, kLargestSize, "Draw from the N likeliest tokens; 0 keeps all");
  add_number(app, "--top-p", sampling.top_p, 0, 1, "Draw from the fewest tokens that hold this much probability");
  add_number(app, "--min-p", sampling.min_p, 0, 1,
             "Draw from the tokens that are at least X times as likely as the best");
  add_number(app, "--repetition-penalty", sampling.repetition_penalty, 0, 1000,
             "Above 1, discourages the tokens of the prompt and the answer; below 1, favours them");
  add_number(app, "--presence-penalty", sampling.presence_penalty, -kLargestPenalty, kLargestPenalty,
             "Taken from the logit of a token that is already in the answer");
  add_number(app, "--frequency-penalty", sampling.frequency_penalty, -kLargestPenalty, kLargestPenalty,
             "Taken from it once for each time that it is there");
  app.add_option("--logit-bias", "Adds B, from -100 to 100, to the logit of token ID")
      ->each([&request](const std::string& given) { add_biases(given, request.logit_bias); })
      ->take_all()
      ->type_name("ID=B,...");
  add_number(app, "--seed", sampling.seed, 0, std::numeric_limits<int64_t>::max(), "")
      ->description("Makes the draws repeatable (default: random)");
  sampling.seed = std::random_device()();
  add_number(app, "--top-logprobs", sampling.top_logprobs, 0, kMaxTopLogprobs,
             "With --json, list the N likeliest tokens at each position");
  app.add_flag("--prompt-logprobs", request.prompt_logprobs, "With --json, score the prompt's tokens too");
}

}  // namespace tilewright::cli
