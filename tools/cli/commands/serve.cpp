#include <algorithm>
#include <atomic>
#include <cctype>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "server/server.h"
#include "support/environment.h"
#include "support/json/value.h"
#include "support/log.h"
#include "tools/cli/command.h"
#include "tools/cli/options/deployment.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/dry_run.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

constexpr int kStatusAfterSignal = 128;

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-:").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return printable("'" + join(split(text, '\''), R"('"'"')") + "'");
}

// A model can be served for completions without one.
std::optional<ChatTemplate> load_chat_template(ModelFiles& files) {
  files.find_optional("chat_template.jinja");
  try {
    return ChatTemplate::load(files.folder());
  } catch (const Error& error) {
    log_at(LogLevel::warning, "chats are not served: {}", error.what());
    return std::nullopt;
  }
}

// With commas between its entries, or in JSON, as vLLM takes it.
void declare_list(Options& options, std::string_view usage, std::vector<std::string>& list, std::string_view help) {
  const auto add = [&list, flag = std::string(usage.substr(0, usage.find(' ')))](const std::string& given) {
    if (given.starts_with("[\"") || given.starts_with("[ ") || given == "[]") {
      for (const JsonValue& entry : JsonValue::parse(given, flag).items()) list.push_back(entry.text());
    } else {
      for (const std::string_view entry : split(given, ',')) list.emplace_back(trim(entry));
    }
  };
  options.custom(usage, add, help).kind = Option::Kind::repeated;
}

// SGLang's two words, or vLLM's.
bool means_model_defaults(const std::string& source) {
  if (source == "model" || source == "auto") return true;
  if (source == "openai" || source == "vllm") return false;
  fail(ErrorKind::invalid_input, "--sampling-defaults is {}; expected model (or auto) or openai (or vllm)",
       in_quotes(source));
}

class ServeCommand final : public Command {
 public:
  std::string_view summary() const override { return "Serves a model over HTTP, to OpenAI's and SGLang's clients"; }

  void declare(Options& options) override {
    options.text("--model M", model_, "A folder, or a name on the Hugging Face hub").aliases = {"--model-path"};
    options.text("MODEL", bare_model_, "The same, as vLLM takes it");
    options.text("--served-model-name NAME", name_, "What clients call the model (default: as --model says)");
    options.text("--host H", http_.host, "The address to listen on (default 127.0.0.1)");
    options.integer("--port P", http_.port, 0, 65535, "The port to listen on; 0 takes a free one");
    options.text("--api-key KEY", api_key_, "Require this bearer token (default: TILEWRIGHT_API_KEY)");
    options.integer("--max-queued-requests N", queue_, 0, 1 << 20, "The sequences that may wait for their turn");
    options.integer("--max-body-bytes N", http_.largest_body, 1, kLargestSize, "The largest body of a request");
    options.integer("--max-answer-bytes N", http_.max_answer_bytes, int64_t{1} << 20, int64_t{1} << 40,
                    "The memory of all answers that clients have yet to take");
    options.real("--idle-timeout S", http_.idle_seconds, 0.01, 1e6, "The seconds to wait for a client");
    declare_list(options, "--allowed-origins A,B", http_.allowed_origins, "The web pages that may use the server");
    declare_list(options, "--allowed-hosts A,B", http_.allowed_hosts, "More names that requests may be addressed to");
    const auto choose_defaults = [this](const std::string& source) {
      uses_model_defaults_ = means_model_defaults(source);
    };
    options.custom("--sampling-defaults S", choose_defaults, "Where a request is silent: model (the default) or openai")
        .aliases = {"--generation-config"};
    dry_run_.declare(options);
    deployment_.declare(options);
    options.device(device_);
    options.example("--model HuggingFaceTB/SmolLM2-135M-Instruct");
    options.example("--model-path ./my-model --host 0.0.0.0 --api-key KEY --max-running-requests 128");
    options.example("--model deepseek-ai/DeepSeek-R1 --tp-size 8 --dry-run --device-memory 192");
  }

  ExitStatus run() override {
    check_flags();
    if (dry_run_.is_wanted()) {
      dry_run_.print(*model_, device_, deployment_.read());
      return ExitStatus::success;
    }
    // A log that nobody reads any more must not end the server.
    std::signal(SIGPIPE, SIG_IGN);
    return run_on_ranks({*model_, device_, deployment_.asked(), [this](const Lead& lead) { return serve(lead); },
                         [this](const Error& error) {
                           if (has_server_) server_->abandon(error.what());
                         }});
  }

 private:
  ExitStatus serve(const Lead& lead) {
    lead_ = lead;
    asked_ = deployment_.read();
    server_.emplace(http_, server::ServerHooks{.load = [this] { return load(); },
                                               .on_ready = [this](const auto& model) { announce(model); },
                                               .on_signal = [this](int number) { stop(number); }});
    has_server_ = true;
    print_note(fmt::format("Listening on {} while {} loads", server_->http().url(), printable(*model_)));
    if (http_.api_key.empty() && !server_->http().is_on_loopback()) {
      log_at(LogLevel::warning, "there is no --api-key, so anyone who can reach this address can use the model");
    }
    server_->run();
    return ExitStatus::success;
  }

  void check_flags() {
    if (model_.has_value() == bare_model_.has_value()) fail(ErrorKind::invalid_input, "name one model, with --model M");
    if (!model_) model_ = bare_model_;
    if (trim(http_.host).empty()) fail(ErrorKind::invalid_input, "--host is empty; 0.0.0.0 means every address");
    if (!api_key_) api_key_ = environment_variable("TILEWRIGHT_API_KEY");
    if (!api_key_) return;
    http_.api_key = trim(*api_key_);
    // As from a shell variable that was never set, which must not leave the server open.
    if (http_.api_key.empty()) fail(ErrorKind::invalid_input, "the API key is empty");
  }

  server::LoadedModel load() {
    runtime_.emplace(lead_.device);
    print_note(describe_device(runtime_->info()));
    ModelFiles files(*model_, download_meter());
    const ModelConfig config = ModelConfig::read_with_tokenizer(files, asked_);
    const EngineLimits limits = asked_.limits_of_serve(runtime_->info().platform, config.context);

    server::LoadedModel model{{.name = name_.value_or(*model_), .path = *model_, .vocabulary = config.vocabulary}};
    model.served.tokenizer = config.tokenizer;
    if (config.tokenizer) {
      model.served.chat_template = load_chat_template(files);
    } else if (!asked_.skips_tokenizer) {
      log_at(LogLevel::warning, "only token ids are served: {} has no tokenizer.json", files.name());
    }
    if (uses_model_defaults_) model.served.sampling = server::read_sampling_defaults(files);
    if (const std::string defaults = server::describe_defaults(model.served.sampling); !defaults.empty()) {
      print_note("Sampling defaults from generation_config.json: " + defaults);
    }
    asked_.run.progress = startup_meter();
    model.engine = std::make_unique<Engine>(*runtime_, files, config, limits, asked_.run, lead_.cluster);
    model.served.context = model.engine->limits().context;
    model.served.max_requests = model.engine->status().sequences + queue_;
    return model;
  }

  void announce(const server::LoadedModel& model) const {
    const EngineLimits& limits = model.engine->limits();
    const std::vector<server::KernelChoice> kernels = server::list_kernels(*model.engine);
    std::string line = fmt::format("{} kernels: {}.", kernels.size(), server::count_by_rung(kernels));
    const bool is_tuned = std::ranges::all_of(kernels, [](const auto& kernel) { return kernel.rung == Rung::exact; });
    if (!is_tuned && !asked_.deterministic) {
      line += fmt::format(" To tune the rest: tilewright tune --model {} --device {} {}", shell_word(*model_),
                          runtime_->info().name, problem_flags(asked_, limits));
    }
    print_note(line);
    const EngineStatus status = model.engine->status();
    print_note(fmt::format("Ready on {} with a context of {} tokens, {} sequences at once and a cache of {} tokens",
                           server_->http().url(), limits.context, status.sequences, status.pages * limits.page));
  }

  // Loading cannot be interrupted, and has no requests to finish.
  void stop(int signal) {
    if (!server_->is_ready()) exit(EXIT_SUCCESS);
    if (std::exchange(is_stopping_, true)) exit(kStatusAfterSignal + signal);
    if (lead_.cluster != nullptr) lead_.cluster->watchdog().suspect_a_death();
    print_note("Stopping after the requests in flight; a second signal stops at once");
    server_->drain();
  }

  [[noreturn]] void exit(int status) const {
    if (lead_.cluster != nullptr) lead_.cluster->watchdog().exit(status);
    std::_Exit(status);
  }

  std::optional<std::string> model_, bare_model_, name_, api_key_;
  std::string device_;
  int64_t queue_ = 1024;
  bool uses_model_defaults_ = true;
  server::HttpOptions http_;
  DryRun dry_run_;
  DeploymentOptions deployment_;

  Lead lead_;
  Deployment asked_;
  std::optional<Runtime> runtime_;
  std::optional<server::Server> server_;
  std::atomic<bool> has_server_ = false;
  bool is_stopping_ = false;
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<ServeCommand>(); }

}  // namespace tilewright::cli
