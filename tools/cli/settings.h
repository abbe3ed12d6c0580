#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/schedule/request.h"
#include "server/chat_formats.h"
#include "server/http/http_server.h"
#include "server/sampling_defaults.h"
#include "tools/cli/command.h"
#include "tools/cli/options/chat.h"
#include "tools/cli/options/problems.h"
#include "tools/cli/report/dry_run.h"
#include "tuner/tuner.h"

// What each command's flags ask for. options/command_flags.cpp fills the struct, and commands/NAME.cpp runs it.
namespace tilewright::cli {

// What `bench`, `check` and `explain` share.
struct PlanSettings {
  ProblemOptions problems;
  std::string device;
  // The inputs have exactly the problem's sizes, so no smaller bucket would run.
  PlanOptions plan{.largest_bucket_only = true};
  bool json = false;
};

struct BenchSettings : PlanSettings {
  bool all_buckets = false;
};
ExitStatus run_bench(const BenchSettings& settings);

struct CheckSettings : PlanSettings {
  int64_t seed = 0;
};
ExitStatus run_check(const CheckSettings& settings);

struct CollectivesSettings {
  std::string first_device;
  int64_t ranks = 0;  // 0 means all
  int64_t bytes = 16 << 20;
  double patience_seconds = 60;
  bool json = false;

  // About one token's activations, where only latency counts.
  static constexpr int64_t kSmallBytes = 16 << 10;
};
ExitStatus run_collectives(const CollectivesSettings& settings);

struct CompileSettings {
  ProblemOptions problems;
  std::string target;
  PlanOptions plan;
  std::optional<std::string> out;
  bool fallbacks = false, json = false;
};
ExitStatus run_compile(const CompileSettings& settings);

struct ConfigsSettings {
  std::string action;
  std::vector<std::string> folders;
  std::optional<std::string> into;
  bool json = false;
};
ExitStatus run_configs(const ConfigsSettings& settings);

struct DevicesSettings {
  bool only_compilers = false, json = false;
};
ExitStatus run_devices(const DevicesSettings& settings);

struct ExplainSettings : PlanSettings {
  bool all_buckets = false;
};
ExitStatus run_explain(const ExplainSettings& settings);

struct GenerateSettings {
  std::string model, device;
  std::optional<std::string> prompt, prompt_ids, prompts_file;
  Request request;  // with no prompt
  DeploymentOptions deployment;
  ChatFlags chat_flags;
  bool chat = false, json = false;
};
ExitStatus run_generate(const GenerateSettings& settings);

struct ProbeSettings {
  std::string device;
  std::optional<std::string> record, against;
  bool json = false;
};
ExitStatus run_probe(const ProbeSettings& settings);

struct ServeSettings {
  std::string model, device;
  std::vector<std::string> served_names;
  std::optional<std::string> api_key;
  int64_t max_queued = 1024;
  int64_t seed = -1;  // negative for a random one
  server::DefaultsSource defaults;
  ChatFlags chat_flags;
  server::ParserNames parsers;
  server::HttpOptions http;
  DryRun dry_run;
  DeploymentOptions deployment;
};
ExitStatus run_serve(const ServeSettings& settings);

struct SpeedSettings {
  std::string model, device;
  std::optional<std::string> against;
  int64_t steps = 0;  // zero for the device's default
  DeploymentOptions deployment;
  bool json = false;
};
ExitStatus run_speed(const SpeedSettings& settings);

struct TuneSettings {
  ProblemOptions problems;
  std::vector<std::string> devices;
  tuner::TuneOptions tuning;
  tuner::WorkerOptions workers;
  std::optional<std::string> report;
  bool all_buckets = false, list = false, json = false;
};
ExitStatus run_tune(const TuneSettings& settings);

}  // namespace tilewright::cli
