#include "bench/peers/results.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "plan/op.h"
#include "plan/registry.h"
#include "support/environment.h"
#include "tuner/statistics.h"

namespace tilewright::peers {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

Json estimate_json(const std::vector<double>& samples) {
  const tuner::Estimate estimate = tuner::estimate(samples);
  return {{"median", estimate.median}, {"low", estimate.low}, {"high", estimate.high}};
}

// Round by round, so that a drift in the device's speed cancels.
Json speedups_json(const Outcome& ours, std::span<const Outcome> all) {
  Json speedups = Json::object();
  for (const Outcome& other : all) {
    if (other.side == Side::ours || !other.ok()) continue;
    std::vector<double> ratios(ours.samples_us.size());
    std::ranges::transform(other.samples_us, ours.samples_us, ratios.begin(), std::divides());
    speedups[other.name] = estimate_json(ratios);
  }
  return speedups;
}

Json outcome_json(const Outcome& outcome, std::span<const Outcome> all) {
  Json json{{"status", outcome.status}};
  if (!outcome.detail.empty()) json["detail"] = outcome.detail;
  if (outcome.error) json["error"] = *outcome.error;
  if (!outcome.ok()) {
    json["reason"] = outcome.reason;
    return json;
  }
  json["time_us"] = estimate_json(outcome.samples_us);
  if (outcome.side == Side::ours) json["speedup"] = speedups_json(outcome, all);
  if (outcome.side == Side::ceiling) json["copied_bytes"] = outcome.copied_bytes;
  json["launches"] = outcome.burst.timed_launches;
  json["fills"] = outcome.burst.fills;
  json["samples_us"] = outcome.samples_us;
  return json;
}

Json problem_json(const Entry& entry, const ProblemResult& result, const Target& target) {
  const Work work = op_of(entry.problem).work(entry.problem, target);
  Json json{
      {"problem", entry.problem.line()}, {"lists", entry.lists},      {"flops", work.flops}, {"bytes", work.bytes},
      {"copies", result.copies},         {"outcomes", Json::object()}};
  json["multiplied"] = name_of(work.multiplied);
  if (!result.not_run.empty()) json["not_run"] = result.not_run;
  for (const Outcome& outcome : result.outcomes)
    json["outcomes"][outcome.name] = outcome_json(outcome, result.outcomes);
  return json;
}

Json implementation_json(const Implementation::Description& implementation) {
  constexpr std::array kSides{"ours", "peer", "ceiling"};
  Json json{{"side", kSides.at(static_cast<size_t>(implementation.side))}, {"version", implementation.version}};
  if (!implementation.absent.empty()) json["absent"] = implementation.absent;
  return json;
}

}  // namespace

std::string results_json(const DeviceInfo& device, const std::list<Implementation>& roster,
                         std::span<const Entry> suite, std::span<const ProblemResult> results) {
  Json json{{"format", kFormat},
            {"version", version()},
            {"rehearsal", device.platform == Platform::cpu},
            {"device",
             {{"name", device.name},
              {"label", device.label},
              {"key", device.key},
              {"arch", device.target.arch},
              {"driver_version", device.driver_version}}}};
  for (const Implementation& each : roster)
    json["contenders"][each.description().name] = implementation_json(each.description());
  for (size_t i = 0; i < suite.size(); ++i)
    json["problems"].push_back(problem_json(suite[i], results[i], device.target));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tilewright::peers
