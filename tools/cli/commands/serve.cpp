#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "server/server.h"
#include "support/environment.h"
#include "support/log.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_advice.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

constexpr int kStatusAfterSignal = 128;

// A model can be served for completions without one.
std::optional<ChatTemplate> load_chat_template(ModelFiles& files) {
  for (const char* file : {"chat_template.jinja", "chat_template.json"}) files.find_optional(file);
  try {
    return ChatTemplate::load(files.folder());
  } catch (const Error& error) {
    log_at(LogLevel::warning, "chats are not served: {}", error.what());
    return std::nullopt;
  }
}

class ServeCommand {
 public:
  explicit ServeCommand(ServeSettings settings) : settings_(std::move(settings)) {}

  ExitStatus run() {
    check_flags();
    if (settings_.dry_run.wanted) {
      settings_.dry_run.print(settings_.model, settings_.device, settings_.deployment.read());
      return ExitStatus::success;
    }
    // A log that nobody reads any more must not end the server.
    std::signal(SIGPIPE, SIG_IGN);
    return run_on_ranks({settings_.model, settings_.device, settings_.deployment.asked(),
                         [this](const Lead& lead) { return serve(lead); },
                         [this](const Error& error) {
                           if (has_server_) server_->abandon(error.what());
                         }});
  }

 private:
  ExitStatus serve(const Lead& lead) {
    lead_ = lead;
    asked_ = settings_.deployment.read();
    server_.emplace(settings_.http, server::ServerHooks{.load = [this] { return load(); },
                                                        .on_ready = [this](const auto& model) { announce(model); },
                                                        .on_signal = [this](int number) { stop(number); }});
    has_server_ = true;
    print_note(fmt::format("Listening on {} while {} loads", server_->http().url(), printable(settings_.model)));
    if (settings_.http.api_key.empty() && !server_->http().is_on_loopback()) {
      log_at(LogLevel::warning, "there is no --api-key, so anyone who can reach this address can use the model");
    }
    server_->run();
    return ExitStatus::success;
  }

  void check_flags() {
    settings_.parsers.check();
    if (trim(settings_.http.host).empty()) {
      fail(ErrorKind::invalid_input, "--host is empty; 0.0.0.0 means every address");
    }
    if (!settings_.api_key) settings_.api_key = environment_variable("TILEWRIGHT_API_KEY");
    if (!settings_.api_key) return;
    settings_.http.api_key = trim(*settings_.api_key);
    // As from a shell variable that was never set, which must not leave the server open.
    if (settings_.http.api_key.empty()) fail(ErrorKind::invalid_input, "the API key is empty");
  }

  server::LoadedModel load() {
    runtime_.emplace(lead_.device);
    print_note(describe_device(runtime_->info()));
    ModelFiles files(settings_.model, download_meter());
    const ModelConfig config = ModelConfig::read_with_tokenizer(files, asked_);
    const EngineLimits limits = asked_.limits_of_serve(runtime_->info().platform, config.context);

    server::LoadedModel model{{.name = settings_.served_name.value_or(settings_.model),
                               .path = settings_.model,
                               .vocabulary = config.vocabulary}};
    model.served.tokenizer = config.tokenizer;
    if (config.tokenizer) {
      model.served.chat_template = load_chat_template(files);
      if (const std::optional<ChatTemplate>& chat = model.served.chat_template) {
        model.served.chat_formats = server::ChatFormats::of(*chat, *config.tokenizer, settings_.parsers);
      }
    } else if (!asked_.skips_tokenizer) {
      log_at(LogLevel::warning, "only token ids are served: {} has no tokenizer.json", files.name());
    }
    if (settings_.uses_model_defaults) model.served.sampling = server::read_sampling_defaults(files);
    if (const std::string defaults = server::describe_defaults(model.served.sampling); !defaults.empty()) {
      print_note("Sampling defaults from generation_config.json: " + defaults);
    }
    asked_.run.progress = startup_meter();
    model.engine = std::make_unique<Engine>(*runtime_, files, config, limits, asked_.run, lead_.cluster);
    model.served.context = model.engine->limits().context;
    const EngineStatus status = model.engine->status();
    model.served.max_running = status.sequences;
    model.served.max_requests = status.sequences + settings_.max_queued;
    model.served.cache_tokens = status.pages * model.engine->limits().page;
    return model;
  }

  void announce(const server::LoadedModel& model) const {
    const EngineLimits& limits = model.engine->limits();
    print_note(describe_kernels(*model.engine, runtime_->info(), settings_.model, asked_));
    print_note(fmt::format("Ready on {} with a context of {} tokens, {} sequences at once and a cache of {} tokens",
                           server_->http().url(), limits.context, model.served.max_running, model.served.cache_tokens));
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

  ServeSettings settings_;
  Lead lead_;
  Deployment asked_;
  std::optional<Runtime> runtime_;
  std::optional<server::Server> server_;
  std::atomic<bool> has_server_ = false;
  bool is_stopping_ = false;
};

}  // namespace

ExitStatus run_serve(const ServeSettings& settings) { return ServeCommand(settings).run(); }

}  // namespace tilewright::cli
