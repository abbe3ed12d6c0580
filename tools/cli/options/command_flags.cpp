// Each command's flags, and the list of commands.
#include <algorithm>
#include <limits>

#include "tools/cli/options/arguments.h"
#include "tools/cli/options/common_flags.h"
#include "tools/cli/report/output.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

void add_model_name(CLI::App& app, std::string& model) {
  app.add_option("--model,--model-path", model, "A folder, or a name on the Hugging Face hub");
  app.add_option("MODEL", model, "The same as --model, as vLLM takes it");
}

size_t models_named(const CLI::App& app) { return app.count("--model") + app.count("MODEL"); }

void require_one_model(const CLI::App& app) {
  if (models_named(app) != 1) fail(ErrorKind::invalid_input, "name one model, with --model M");
}

void add_examples(CLI::App& app, const std::vector<std::string_view>& examples) {
  std::string text = "Examples:";
  for (const std::string_view arguments : examples) text += fmt::format("\n  {} {}", app.get_name(), arguments);
  app.footer(text);
}

void add_plan_flags(CLI::App& app, PlanSettings& settings) {
  add_device_flag(app, settings.device);
  add_tier_flag(app, settings.plan);
  add_json_flag(app, settings.json);
  add_problem_flags(app, settings.problems);
}

void add_flags(CLI::App& app, BenchSettings& settings) {
  add_all_buckets_flag(app, settings.all_buckets);
  add_config_flag(app, settings.plan);
  add_plan_flags(app, settings);
  add_examples(app, {"gemm:m=1,n=4096,k=4096,dtype=bf16 decode:heads=32,kv_heads=8,head_dim=128,kv_lens=8x2000"});
}

void add_flags(CLI::App& app, CheckSettings& settings) {
  add_number(app, "--seed", settings.seed, 0, std::numeric_limits<int64_t>::max(), "The seed of the inputs");
  add_config_flag(app, settings.plan);
  add_plan_flags(app, settings);
  add_examples(app, {"gemm:m=7,n=2112,k=7168",
                     "decode:heads=8,kv_heads=2,head_dim=64,kv_lens=4x100 --device emu:gfx942 --tier matrix"});
}

void add_flags(CLI::App& app, CollectivesSettings& settings) {
  constexpr int64_t kMaxGpus = 1024, kMaxBytes = 256 << 20;
  app.add_option("--device", settings.first_device, "The first of the GPUs, cuda:N or hip:N (default: the first GPU)");
  add_number(app, "--ranks", settings.ranks, 0, kMaxGpus, "How many GPUs take part; 0 means all");
  add_number(app, "--bytes", settings.bytes, CollectivesSettings::kSmallBytes, kMaxBytes,
             "The larger of the two sizes");
  add_number(app, "--patience", settings.patience_seconds, 0.1, 3600,
             "The seconds that connecting, or one case, may take");
  add_json_flag(app, settings.json);
  add_examples(app, {"--device hip:4 --ranks 2"});
}

void add_flags(CLI::App& app, CompileSettings& settings) {
  app.add_option("--target", settings.target, "An architecture like sm_90a or gfx942, a device key, or emu:ARCH")
      ->required();
  add_tier_flag(app, settings.plan);
  add_config_flag(app, settings.plan);
  app.add_flag("--fallbacks", settings.fallbacks, "Compile every rung, for every card of ARCH; --model implies it");
  add_optional(app, "--out", settings.out, "Write the binaries to this folder, which can then serve as the cache");
  add_json_flag(app, settings.json);
  add_problem_flags(app, settings.problems);
  app.callback([&settings] { settings.fallbacks |= settings.problems.names_model(); });
  add_examples(app, {"gemm:m=7,n=2112,k=7168 --target gfx942 --out objects",
                     "--model HuggingFaceTB/SmolLM2-135M-Instruct --target sm_90a --out cache"});
}

void add_flags(CLI::App& app, ConfigsSettings& settings) {
  app.add_option("ACTION", settings.action, "list, validate or merge")->required();
  app.add_option("FOLDER", settings.folders,
                 "Holds DEVICE_KEY/OP.json, or is one such file (default: yours and the built-in)");
  add_optional(app, "--into", settings.into, "The folder that merge writes to (default: yours)");
  add_json_flag(app, settings.json);
  add_examples(app, {"list", "validate tuned_configs", "merge from_node_1 from_node_2 --into tuned_configs"});
}

void add_flags(CLI::App& app, DevicesSettings& settings) {
  app.add_flag("--compilers", settings.only_compilers, "List only the compilers");
  add_json_flag(app, settings.json);
}

void add_flags(CLI::App& app, ExplainSettings& settings) {
  add_all_buckets_flag(app, settings.all_buckets);
  add_plan_flags(app, settings);
  add_examples(app, {"gemm:m=7,n=2112,k=7168"});
}

void add_flags(CLI::App& app, GenerateSettings& settings) {
  add_model_name(app, settings.model);
  add_optional(app, "--prompt", settings.prompt, "The text to continue");
  add_optional(app, "--prompt-ids", settings.prompt_ids, "Token ids to continue, such as 1,2,3; needs no tokenizer");
  add_optional(app, "--prompts", settings.prompts_file,
               R"(A file of JSON Lines, each like {"prompt": "..."} or {"messages": [...]}; - is standard input)");
  app.add_flag("--chat", settings.chat, "Send each text as a user's message, through the model's chat template");
  add_chat_flags(app, settings.chat_flags);
  add_sampling_flags(app, settings.request);
  app.add_option("--override-generation-config")->group("")->type_name("JSON")->each([](const std::string&) {
    fail(ErrorKind::invalid_input,
         "--override-generation-config: generate reads no such defaults; give --temperature and the like");
  });
  add_device_flag(app, settings.device);
  add_json_flag(app, settings.json);
  add_deployment_flags(app, settings.deployment);
  app.callback([&app] {
    require_one_model(app);
    if (app.count("--prompt") + app.count("--prompt-ids") + app.count("--prompts") == 1) return;
    fail(ErrorKind::invalid_input, "give exactly one of --prompt TEXT, --prompt-ids 1,2,3 and --prompts FILE");
  });
  add_examples(app, {R"(--model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "What is a GPU?")",
                     "--model ./my-model --prompts prompts.jsonl --temperature 0.8 --seed 1 --json"});
}

void add_flags(CLI::App& app, ProbeSettings& settings) {
  add_device_flag(app, settings.device);
  add_optional(app, "--record", settings.record, "Write each probe's inputs and outputs to this file");
  add_optional(app, "--against", settings.against,
               "Replay a recording and compare with it; the device is then its emulator unless one is named");
  add_json_flag(app, settings.json);
  add_examples(app, {"--device cuda:0 --record probes.json", "--against probes.json"});
}

// With commas between its entries, or in JSON, as vLLM takes it.
void add_list(CLI::App& app, const std::string& flag, std::vector<std::string>& list, const std::string& help) {
  const auto add = [&list, flag](const std::string& given) {
    if (given.starts_with("[\"") || given.starts_with("[ ") || given == "[]") {
      for (const JsonValue& entry : JsonValue::parse(given, flag).items()) list.push_back(entry.text());
    } else {
      for (const std::string_view entry : split(given, ',')) list.emplace_back(trim(entry));
    }
  };
  app.add_option(flag, help)->each(add)->take_all()->type_name("A,B");
}

void add_http_flags(CLI::App& app, server::HttpOptions& http) {
  app.add_option("--host", http.host, "The address to listen on (default 127.0.0.1)");
  add_number(app, "--port", http.port, 0, 65535, "The port to listen on; 0 takes a free one");
  add_number(app, "--max-body-bytes", http.largest_body, 1, kLargestSize, "The largest body of a request");
  add_number(app, "--max-answer-bytes", http.max_answer_bytes, int64_t{1} << 20, int64_t{1} << 40,
             "The memory of all answers that clients have yet to take");
  add_number(app, "--idle-timeout", http.idle_seconds, 0.01, 1e6, "The seconds to wait for a client");
  add_list(app, "--allowed-origins", http.allowed_origins, "The web pages that may use the server");
  add_list(app, "--allowed-hosts", http.allowed_hosts, "More names that requests may be addressed to");
}

void add_answer_flags(CLI::App& app, ServeSettings& settings) {
  add_number(app, "--seed", settings.seed, 0, std::numeric_limits<int64_t>::max(),
             "Makes the seeds of requests that bring none repeatable");
  app.add_option("--sampling-defaults,--generation-config",
                 "Where a request is silent: model (the default), openai, or a folder")
      ->each([&settings](const std::string& source) { settings.defaults.set_source(source); })
      ->type_name("SOURCE");
  app.add_option("--override-generation-config", "An object whose keys replace those defaults")
      ->each([&settings](const std::string& json) { settings.defaults.set_overrides(json); })
      ->type_name("JSON");
  add_chat_flags(app, settings.chat_flags);
  const auto add_parser = [&](const char* flag, std::optional<std::string> server::ParserNames::* name,
                              const char* help) {
    add_optional(app, flag, settings.parsers.*name, help)->each([flag, name](const std::string& given) {
      server::ParserNames alone;
      alone.*name = given;
      try {
        alone.check();
      } catch (const Error& error) {
        fail(error.kind(), "{}: {}", flag, error.what());
      }
    });
  };
  add_parser("--tool-call-parser", &server::ParserNames::tool_calls,
             "The format of tool calls (default: as the chat template shows)");
  add_parser("--reasoning-parser", &server::ParserNames::reasoning,
             "The format of reasoning, or none (default: likewise)");
  app.add_flag("--enable-auto-tool-choice")->description("As in vLLM; it is always on");
}

void add_flags(CLI::App& app, ServeSettings& settings) {
  add_model_name(app, settings.model);
  app.add_option("--served-model-name", "What clients call the model (default: as --model says)")
      ->each([&settings](const std::string& name) { settings.served_names.push_back(name); })
      ->take_all()
      ->type_name("NAME ...");
  add_http_flags(app, settings.http);
  add_optional(app, "--api-key", settings.api_key, "Require this bearer token (default: TILEWRIGHT_API_KEY)");
  add_number(app, "--max-queued-requests", settings.max_queued, 0, 1 << 20,
             "The sequences that may wait for their turn");
  add_answer_flags(app, settings);
  DryRun& dry_run = settings.dry_run;
  app.add_flag("--dry-run", dry_run.wanted, "Only print each rank's memory plan; it reads config.json alone");
  add_number(app, "--device-memory", dry_run.gigabytes, 1e-6, 1e6, "With --dry-run, the GB of each rank's device");
  app.add_option("--card", "With --dry-run, the GPU to plan for, such as H200, MI300X or a device key")
      ->each([&dry_run](const std::string& name) { dry_run.set_card(name); })
      ->type_name("NAME");
  app.add_flag("--json", dry_run.json, "With --dry-run, print one JSON object a rank");
  add_device_flag(app, settings.device);
  add_deployment_flags(app, settings.deployment);
  app.get_option("--card")->excludes("--device");
  app.callback([&app, &settings] {
    if (models_named(app) == 0 && settings.served_names.size() > 1) {
      // As in `--served-model-name NAME MODEL`.
      settings.model = settings.served_names.back();
      settings.served_names.pop_back();
    } else {
      require_one_model(app);
    }
    for (const char* flag : {"--json", "--device-memory", "--card"}) {
      if (app.count(flag) == 0 || app.count("--dry-run") != 0) continue;
      fail(ErrorKind::invalid_input, "{} applies only with --dry-run", flag);
    }
  });
  add_examples(app, {"--model HuggingFaceTB/SmolLM2-135M-Instruct",
                     "--model-path ./my-model --host 0.0.0.0 --api-key KEY --max-running-requests 128",
                     "--model deepseek-ai/DeepSeek-R1 --tp-size 8 --dry-run --card H200"});
}

void add_flags(CLI::App& app, SpeedSettings& settings) {
  add_model_name(app, settings.model);
  add_number(app, "--steps", settings.steps, 1, kLongestList,
             "The decode steps to time in each case (default 48, or 2 on emu)");
  add_optional(app, "--against", settings.against, "Time nothing, and compare the logits with those on this device");
  add_device_flag(app, settings.device);
  add_json_flag(app, settings.json);
  add_deployment_flags(app, settings.deployment);
  app.callback([&app] { require_one_model(app); });
  add_examples(app, {"--model Qwen/Qwen3-8B --load-format dummy",
                     "--model ./small-model --load-format dummy --context 256 --against cpu"});
}

void add_devices(const std::string& list, std::vector<std::string>& names) {
  const std::vector<std::string_view> parts = split(list, ',');
  for (const std::string_view name : parts) {
    if (parts.size() > 1 && trim(name).empty()) {
      fail(ErrorKind::invalid_input, "--device is {}; expected names between the commas", in_quotes(list));
    }
    names.emplace_back(name);
  }
}

void add_flags(CLI::App& app, TuneSettings& settings) {
  constexpr double kYear = 365 * 24 * 3600;
  add_all_buckets_flag(app, settings.all_buckets);
  app.add_option("--device", "cuda:N, hip:N, emu:ARCH or cpu (default: the first GPU, or else cpu)")
      ->each([&settings](const std::string& list) { add_devices(list, settings.devices); })
      ->take_all()
      ->type_name("D,...");
  add_number(app, "--budget", settings.tuning.budget_seconds, 0, kYear, "The maximum seconds, over all problems");
  add_number(app, "--timeout", settings.workers.timeout_seconds, 1, kYear,
             "A candidate counts as hung after this many seconds to compile, or a tenth of them to run");
  app.add_flag("--retune", settings.tuning.retune, "Also tune the buckets that have an entry");
  add_optional(app, "--report", settings.report, "Write the results to this file, as one HTML page with charts");
  app.add_flag("--list", settings.list, "Only print the problem lines that would be tuned");
  add_json_flag(app, settings.json);
  add_problem_flags(app, settings.problems);
  add_examples(app, {"--model HuggingFaceTB/SmolLM2-135M-Instruct --budget 30 --report tuning.html",
                     "gemm:m=512,n=2112,k=7168 --all-buckets --device cuda:0,cuda:1"});
}

// Returns false if the arguments asked for help, which has been printed.
bool parse(CLI::App& app, std::vector<std::string> arguments) {
  std::ranges::reverse(arguments);  // CLI11 takes them from the back
  try {
    app.parse(arguments);
    return true;
  } catch (const CLI::CallForHelp&) {
    print_text(app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::invalid_input, "{}; see `{} --help`", printable(error.what()), app.get_name());
  }
}

// A command's flags, and the settings that they fill.
template <class Settings>
struct Parser {
  explicit Parser(const Command& command)
      : app(fmt::format("{}.\n", command.summary), fmt::format("tilewright {}", command.name)) {
    app.option_defaults()->disable_flag_override();
    add_flags(app, settings);
  }

  // Null for a command that takes no model.
  DeploymentOptions* deployment() {
    if constexpr (requires { settings.deployment; }) return &settings.deployment;
    if constexpr (requires { settings.problems; }) return &settings.problems.deployment;
    return nullptr;
  }

  Settings settings;
  CLI::App app;
};

template <class Settings, ExitStatus (*kRun)(const Settings&)>
ExitStatus parse_and_run(const Command& command, const std::vector<std::string>& arguments) {
  Parser<Settings> trial(command), parser(command);
  DeploymentOptions* deployment = parser.deployment();
  SortedArguments sorted = sort_arguments(arguments, trial.app, deployment != nullptr);
  if (deployment != nullptr) deployment->ignored = std::move(sorted.ignored);
  return parse(parser.app, std::move(sorted.own)) ? kRun(parser.settings) : ExitStatus::success;
}

}  // namespace

std::vector<Command> all_commands() {
  return {
      {"bench", "Times what lookup selects, beside the measured roofline", parse_and_run<BenchSettings, run_bench>},
      {"check", "Runs kernels on seeded inputs against the float64 reference", parse_and_run<CheckSettings, run_check>},
      {"collectives", "Checks and times NCCL or RCCL on this machine's GPUs",
       parse_and_run<CollectivesSettings, run_collectives>},
      {"compile", "Compiles kernels with the vendor's compiler, with no GPU",
       parse_and_run<CompileSettings, run_compile>},
      {"configs", "Lists, validates and merges folders of tuned configs", parse_and_run<ConfigsSettings, run_configs>},
      {"devices", "Lists devices and compilers, and why one is unusable", parse_and_run<DevicesSettings, run_devices>},
      {"explain", "Shows each rung of the fallback ladder, and why it was skipped",
       parse_and_run<ExplainSettings, run_explain>},
      {"generate", "Generates text with a model", parse_and_run<GenerateSettings, run_generate>},
      {"probe", "Compares a GPU's primitives with the emulator's", parse_and_run<ProbeSettings, run_probe>},
      {"serve", "Serves a model over HTTP, to OpenAI's and SGLang's clients", parse_and_run<ServeSettings, run_serve>},
      {"speed", "Times a model's prefill and decode in the engine", parse_and_run<SpeedSettings, run_speed>},
      {"tune", "Finds the fastest configs for a device, and stores them", parse_and_run<TuneSettings, run_tune>},
  };
}

}  // namespace tilewright::cli
