#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "server/server.h"
#include "support/environment.h"
#include "support/log.h"
#include "tools/cli/memory_forecast.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/download_meter.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_advice.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

constexpr int kStatusAfterSignal = 128;

// A model can be served for completions without one, unless the user has named it.
std::optional<ChatTemplate> load_chat_template(const ChatFlags& flags, const std::filesystem::path& folder) {
  try {
    return flags.load(folder);
  } catch (const Error& error) {
    if (flags.has_template()) throw;
    log_at(LogLevel::warning, "chats are not served: {}", error.what());
    return std::nullopt;
  }
}

class ServeCommand {
 public:
  explicit ServeCommand(ServeSettings settings) : settings_(std::move(settings)) {}

  ExitStatus run() {
    check_flags();
    if (settings_.dry_run.wanted) return dry_run();
    // A log that nobody reads any more must not end the server.
    std::signal(SIGPIPE, SIG_IGN);
    return run_on_ranks({settings_.model, settings_.device, settings_.deployment.asked(),
                         [this](const Lead& lead) { return serve(lead); },
                         [this](const Error& error) {
                           if (has_server_) server_->abandon(error.what());
                         }});
  }

 private:
  ExitStatus dry_run() const {
    const Deployment asked = settings_.deployment.read();
    if (const ChatFlags& chat = settings_.chat_flags; chat.has_template()) {
      ModelFiles files(settings_.model, {}, asked.revision);
      chat.load(chat.fetch(files, asked));
    }
    settings_.dry_run.print(settings_.model, settings_.device, asked);
    return ExitStatus::success;
  }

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
    ModelFiles files(settings_.model, download_meter(), asked_.revision);
    const ModelConfig config = ModelConfig::read_with_tokenizer(files, asked_);
    asked_ = with_fitting_context(config, runtime_->info(), asked_, budget());
    const EngineLimits limits = asked_.limits_of_serve(runtime_->info().platform, config.context);

    server::LoadedModel model{describe_model(files, config)};
    asked_.run.progress = startup_meter();
    model.engine = std::make_unique<Engine>(*runtime_, files, config, limits, asked_.run, lead_.cluster);
    model.served.context = model.engine->limits().context;
    const EngineStatus status = model.engine->status();
    model.served.max_running = status.sequences;
    model.served.max_requests = status.sequences + settings_.max_queued;
    model.served.cache_tokens = status.pages * model.engine->limits().page;
    return model;
  }

  MemoryBudget budget() {
    const DeviceInfo& device = runtime_->info();
    return {device.name, static_cast<double>(device.memory_bytes), static_cast<double>(runtime_->device().free_bytes()),
            asked_.run.memory_fraction, device.platform == Platform::cpu ? asked_.parallelism.processes() : 1};
  }

  server::ServedModel describe_model(ModelFiles& files, const ModelConfig& config) const {
    const std::vector<std::string>& names = settings_.served_names;
    server::ServedModel served{.name = names.empty() ? settings_.model : names.front(),
                               .path = settings_.model,
                               .tokenizer_path = asked_.tokenizer.empty() ? settings_.model : asked_.tokenizer,
                               .vocabulary = config.vocabulary,
                               .tokenizer = config.tokenizer};
    if (!names.empty()) served.aliases.assign(names.begin() + 1, names.end());
    const ChatFlags& chat = settings_.chat_flags;
    if (config.tokenizer) {
      served.chat_template = load_chat_template(chat, chat.fetch(files, asked_));
    } else if (chat.has_template()) {
      fail(ErrorKind::invalid_input, "--chat-template needs a tokenizer, and none is loaded");
    } else if (!asked_.skips_tokenizer) {
      log_at(LogLevel::warning, "only token ids are served: {} has no tokenizer.json", files.name());
    }
    if (served.chat_template) {
      served.chat_formats = server::ChatFormats::of(*served.chat_template, *config.tokenizer, settings_.parsers);
    }
    served.defaults = settings_.defaults.read(files);
    if (const std::string defaults = server::describe_defaults(served.defaults); !defaults.empty()) {
      print_note("Sampling defaults: " + defaults);
    }
    if (settings_.seed >= 0) served.seeds = std::make_shared<server::Seeds>(settings_.seed);
    return served;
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
