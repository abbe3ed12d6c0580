#include "tools/cli/report/tune_advice.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "engine/engine.h"
#include "engine/run/model_problems.h"
#include "plan/registry.h"
#include "server/kernel_choices.h"
#include "support/log.h"
#include "support/strings.h"
#include "tools/cli/options/deployment.h"
#include "tuner/bucket_tuner.h"

namespace tilewright::cli {
namespace {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-:").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  return printable("'" + join(split(text, '\''), R"('"'"')") + "'");
}

bool awaits_tuning(const PlannedBucket& planned, const DeviceInfo& device) {
  return planned.chosen().rung != Rung::exact && !tuner::why_untunable(planned.bucket.problem, device);
}

// `tune --model` goes by config.json alone, but a quantised checkpoint may hold a module in 16 bits and not say so.
std::string lines_beyond_config(const std::vector<const Operation*>& untuned, const Engine& engine,
                                const DeviceInfo& device, const std::string& model, Deployment deployment) {
  if (!engine.runner().builder().precision().is_stored_quantized()) return {};
  deployment.context = engine.limits().context;
  std::set<std::string> listed;
  try {
    for (const ModelProblem& used : model_problems(model, device, deployment)) listed.insert(used.problem.line());
  } catch (const Error& error) {
    // As when config.json has gone since, which must not end a server that has loaded.
    log_at(LogLevel::info, "{}", error.what());
    return {};
  }
  std::string lines;
  for (const Operation* operation : untuned) {
    if (!listed.contains(operation->problem.line())) lines += " " + operation->problem.line();
  }
  return lines;
}

std::string count_kernels(const Engine& engine, const DeviceInfo& device) {
  std::vector<server::KernelChoice> kernels = server::list_kernels(engine);
  const size_t all = kernels.size();
  const size_t untunable = std::erase_if(kernels, [&](const server::KernelChoice& kernel) {
    return tuner::why_untunable(parse_problem(kernel.problem), device).has_value();
  });
  return fmt::format("{} kernels: {}{}{} with nothing to tune.", all, server::count_by_rung(kernels),
                     kernels.empty() ? "" : ", ", untunable);
}

}  // namespace

std::string describe_kernels(const Engine& engine, const DeviceInfo& device, const std::string& model,
                             const Deployment& deployment) {
  std::vector<const Operation*> untuned;
  for (const Operation& operation : engine.runner().builder().operations()) {
    const auto awaits = [&](const PlannedBucket& planned) { return awaits_tuning(planned, device); };
    if (std::ranges::any_of(operation.plan->buckets(), awaits)) untuned.push_back(&operation);
  }
  if (untuned.empty() || !tuner::gives_timings(device)) return count_kernels(engine, device);
  return fmt::format("{} To tune the rest: tilewright tune{} --model {} --device {} {}", count_kernels(engine, device),
                     lines_beyond_config(untuned, engine, device, model, deployment), shell_word(model), device.name,
                     problem_flags(deployment, engine.limits()));
}

}  // namespace tilewright::cli
