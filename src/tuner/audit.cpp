#include "tuner/audit.h"

#include <array>
#include <map>

#include "core/device_info.h"
#include "plan/ladder.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/strings.h"

namespace tilewright::tuner {
namespace {

std::optional<DeviceInfo> describe_cpu(std::string_view key) {
  const auto fields = split(key, '-');
  if (fields.size() < 3 || !fields.back().ends_with('t') || key != to_lower(key)) return std::nullopt;
  const auto threads = parse_integer(fields.back().substr(0, fields.back().size() - 1));
  if (!threads || *threads < 1 || *threads > kLargestSize) return std::nullopt;
  return DeviceInfo{.name = "cpu",
                    .target = host_target(fields.front()),
                    .key = std::string(key),
                    .compute_units = static_cast<int>(*threads)};
}

DeviceInfo device_of(std::string_view key) {
  if (key.empty() || key.find('/') != std::string_view::npos) {
    fail(ErrorKind::invalid_input, "a config file belongs at DEVICE_KEY/OP.json within the folder");
  }
  if (find_target(arch_of_key(key))) {
    DeviceInfo gpu = describe_gpu(key);
    if (gpu.key != key) fail(ErrorKind::invalid_input, "no device has the key {}; is it {}?", in_quotes(key), gpu.key);
    return gpu;
  }
  if (auto cpu = describe_cpu(key)) return *cpu;
  fail(ErrorKind::invalid_input, "{} is not a device key; `tilewright devices` prints them", in_quotes(key));
}

std::string first_line(std::string_view text) { return std::string(text.substr(0, text.find('\n'))); }

struct Place {
  DeviceInfo device;
  const Op* op;
};

Place place_of(const ConfigFile& file) {
  try {
    return {device_of(file.device_key), &op_named(file.op)};
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "{}: no lookup can reach it: {}", file.name(), error.what());
  }
}

AuditedEntry audit_entry(const TunedEntry& entry, const Place& place) {
  std::string reason;
  try {
    const Problem problem = parse_problem(entry.problem);
    if (problem.op() != place.op->name()) problem.refuse(fmt::format("it is in the file of {}", place.op->name()));
    if (!place.op->is_tunable(problem)) problem.refuse("tuned entries don't apply to this problem");
    reason = exact_candidate(problem, place.device, entry).skip_reason;
  } catch (const Error& error) {
    return {entry, Standing::invalid, first_line(error.what())};
  }
  constexpr std::string_view kStale = "stale: ";
  if (reason.starts_with(kStale)) return {entry, Standing::stale, reason.substr(kStale.size())};
  return {entry, reason.empty() ? Standing::ok : Standing::invalid, reason};
}

std::string rivalry_of(const AuditedEntry& audited) {
  if (audited.standing == Standing::ok) return parse_problem(audited.entry.problem).line();
  return fmt::format("{} {} {}", name_of(audited.standing), audited.entry.config.kernel, same_line(audited.entry));
}

void mark_shadowed(std::vector<AuditedEntry>& entries) {
  std::map<std::string, int> last_lines;
  for (auto audited = entries.rbegin(); audited != entries.rend(); ++audited) {
    if (audited->standing != Standing::ok) continue;
    const auto [last, is_last] = last_lines.emplace(rivalry_of(*audited), audited->entry.line);
    if (is_last) continue;
    audited->standing = Standing::stale;
    audited->reason = fmt::format("line {} gives the same problem again, and is tried first", last->second);
  }
}

}  // namespace

std::string_view name_of(Standing standing) {
  constexpr std::array<std::string_view, 3> kNames{"ok", "stale", "invalid"};
  return kNames.at(static_cast<size_t>(standing));
}

std::vector<AuditedEntry> audit(const ConfigFile& file) {
  const Place place = place_of(file);
  std::vector<AuditedEntry> audited;
  for (const TunedEntry& entry : read_entries(file)) audited.push_back(audit_entry(entry, place));
  mark_shadowed(audited);
  return audited;
}

Rivalry rivalry_in(const ConfigFile& file) {
  return [place = place_of(file)](const TunedEntry& entry) { return rivalry_of(audit_entry(entry, place)); };
}

}  // namespace tilewright::tuner
