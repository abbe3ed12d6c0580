#include <array>
#include <optional>

#include "backends/open_device.h"
#include "jit/compiler.h"
#include "support/error.h"
#include "tools/cli/report/output.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

struct CompilerKind {
  Platform platform;
  std::string_view devices;
  std::string_view name;
};

constexpr std::array kCompilerKinds{CompilerKind{Platform::cuda, "cuda", "NVRTC"},
                                    CompilerKind{Platform::hip, "hip", "hipRTC"},
                                    CompilerKind{Platform::emu, "emu", "host compiler"}};

struct CompilerRow {
  CompilerKind kind;
  std::string label;
  std::string location;
  std::vector<std::string> targets;  // the known architectures that it compiles for
  std::string unusable;
  std::shared_ptr<const Compiler> compiler;  // null if none was found
};

struct DeviceRow {
  DeviceListing listing;
  std::optional<std::string> compiler;
  std::string why_no_compiler;
};

std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

CompilerRow describe_compiler(const CompilerKind& kind, const std::shared_ptr<const Compiler>& compiler) {
  CompilerRow row{.kind = kind, .label = compiler->label(), .location = compiler->location(), .compiler = compiler};
  for (const Target& target : known_targets()) {
    DeviceInfo card = describe_gpu(target.arch);
    if (kind.platform != Platform::emu && kind.platform != card.platform) continue;
    card.platform = kind.platform;
    if (auto reason = compiler->why_unsuitable(card)) {
      row.unusable = std::move(*reason);
    } else {
      row.targets.push_back(target.arch);
    }
  }
  if (!row.targets.empty()) row.unusable.clear();
  return row;
}

std::vector<CompilerRow> list_compilers() {
  std::vector<CompilerRow> rows;
  for (const CompilerKind& kind : kCompilerKinds) {
    try {
      for (const auto& compiler : find_compilers(kind.platform)) rows.push_back(describe_compiler(kind, compiler));
    } catch (const Error& error) {
      rows.push_back({.kind = kind, .label = std::string(kind.name), .unusable = error.what()});
    }
  }
  return rows;
}

DeviceRow pair_with_compiler(const DeviceListing& listing, const std::vector<CompilerRow>& compilers) {
  if (!listing.unusable.empty()) return {listing};
  std::vector<std::string> reasons;
  for (const CompilerRow& row : compilers) {
    if (row.kind.platform != listing.info.platform) continue;
    const auto reason = row.compiler ? row.compiler->why_unsuitable(listing.info) : row.unusable;
    if (!reason) return {.listing = listing, .compiler = row.label};
    reasons.push_back(*reason);
  }
  return {.listing = listing, .why_no_compiler = join(reasons, "; ")};
}

void print_json(const DeviceRow& row) {
  const DeviceInfo& info = row.listing.info;
  JsonObject line;
  line.add("device", info.name).add("key", unless_empty(info.key)).add("unusable", unless_empty(row.listing.unusable));
  if (row.listing.unusable.empty()) {
    line.add("label", info.label).add("arch", info.target.arch).add("compute_units", info.compute_units);
    line.add("memory_bytes", info.memory_bytes).add("compiler", row.compiler);
    line.add("why_no_compiler", unless_empty(row.why_no_compiler));
  }
  print_line(line);
}

void print_json(const CompilerRow& row) {
  JsonObject line;
  line.add("compiler", row.label).add("platform", row.kind.devices).add("path", unless_empty(row.location));
  print_line(line.add("targets", row.targets).add("unusable", unless_empty(row.unusable)));
}

void print_table(const std::vector<DeviceRow>& rows) {
  Table table({{"device"}, {"key"}, {"description"}});
  for (const auto& [listing, compiler, why_no_compiler] : rows) {
    std::string description = listing.unusable.empty() ? listing.info.label : "unusable: " + listing.unusable;
    if (compiler) description += ", with " + *compiler;
    if (!why_no_compiler.empty()) description += "; only cached kernels can run: " + why_no_compiler;
    table.add({listing.info.name, unless_empty(listing.info.key).value_or("-"), description});
  }
  table.print();
}

void print_table(const std::vector<CompilerRow>& rows) {
  Table table({{"compiler"}, {"for"}, {"targets"}});
  for (const CompilerRow& row : rows) {
    std::string targets = row.unusable.empty() ? join(row.targets, " ") : "unusable: " + row.unusable;
    if (!row.location.empty()) targets += fmt::format(" ({})", row.location);
    table.add({row.label, std::string(row.kind.devices), targets});
  }
  table.print();
}

}  // namespace

ExitStatus run_devices(const DevicesSettings& settings) {
  // Devices come first, because the search for hipRTC starts beside the runtime that they load.
  const std::vector<DeviceListing> listings = settings.only_compilers ? std::vector<DeviceListing>() : list_devices();
  const std::vector<CompilerRow> compilers = list_compilers();
  std::vector<DeviceRow> devices;
  devices.reserve(listings.size());
  for (const DeviceListing& listing : listings) devices.push_back(pair_with_compiler(listing, compilers));

  if (settings.json && settings.only_compilers) {
    for (const CompilerRow& row : compilers) print_json(row);
  } else if (settings.json) {
    for (const DeviceRow& row : devices) print_json(row);
  } else {
    if (!settings.only_compilers) {
      print_table(devices);
      print_line("");
    }
    print_table(compilers);
  }
  return ExitStatus::success;
}

}  // namespace tilewright::cli
