#include "bench/peers/roster.h"

#include <algorithm>
#include <array>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright::peers {
namespace {

using Description = Implementation::Description;

// python/peers.py has their calls.
constexpr std::array kPythonPeers{"torch-matmul", "torch-scaled-mm", "torch-flash", "torch-cudnn", "flashinfer",
                                  "deepgemm",     "flashmla",        "vllm-moe",    "sglang-moe"};
// Peers load gigabytes of libraries, all at once and perhaps from a cold disk.
constexpr std::chrono::seconds kPeerStart{120};

std::vector<Description> describe_all(const Options& options, const DeviceInfo& device, const Scripts& scripts) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<Description> all;
  const auto add_native = [&](const std::string& name, Side side) {
    all.push_back({name, side, {program, "--serve", name, "--device", device.name}, options.patience});
  };
  add_native("selected", Side::ours);
  for (const TierTraits& tier : all_tiers()) {
    if (device.target.supports(tier.tier)) add_native(std::string(tier.name), Side::ours);
  }
  add_native("copy", Side::ceiling);
  add_native("cublaslt", Side::peer);
  all.back().time_to_start = kPeerStart;
  for (const char* name : kPythonPeers) {
    all.push_back({name, Side::peer, scripts.command("python.worker", {name, device.name}), options.patience,
                   kPeerStart, scripts.why_unusable()});
  }
  return all;
}

}  // namespace

std::list<Implementation> make_roster(const Options& options, const DeviceInfo& device, const Scripts& scripts,
                                      const FileDescriptor& operands) {
  std::list<Implementation> roster;
  std::vector<std::string> names;
  for (const Description& each : describe_all(options, device, scripts)) {
    names.push_back(each.name);
    const bool wanted = options.contenders.empty() || std::ranges::count(options.contenders, each.name) != 0;
    if (wanted && std::ranges::count(options.without, each.name) == 0) roster.emplace_back(each, operands);
  }
  std::vector<std::string> named = options.contenders;
  named.insert(named.end(), options.without.begin(), options.without.end());
  for (const std::string& name : named) {
    if (std::ranges::count(names, name) != 0) continue;
    fail(ErrorKind::invalid_input, "{} has no implementation {}; expected some of {}", device.name, in_quotes(name),
         join(names, ", "));
  }
  return roster;
}

}  // namespace tilewright::peers
