#include "jit/jit.h"

#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "jit/disk_cache.h"

namespace tilewright {
namespace {

struct Toolchain {
  Compilers compilers;
  std::string why_none;
};

// Everything that `build` depends on within one process, without the cost of expanding the template.
std::string memory_key(const KernelSource& source, const DeviceInfo& device) {
  const Target& target = device.target;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(device.platform), device.driver_version,
                     target.arch, target.wave_size, target.has_fp8_mma, static_cast<int>(target.matrix_unit),
                     source.entry, source.header, source.class_name, source.threads, source.cluster_blocks,
                     source.spec.members());
}

// The way from a source that isn't in memory to its binary.
class Build {
 public:
  Build(const KernelSource& source, const DeviceInfo& device, const DiskCache& disk)
      : entry_(source.entry),
        device_(device),
        disk_(disk),
        text_(translation_unit(source, device)),
        options_(compiler_options(device)),
        key_(hash_text(fmt::format("{}\n{}\n{}", hash_text(text_), join(options_, "\n"), device.target.arch))) {}

  Binary run(const Toolchain& toolchain) const {
    // An entry shows that its compiler knows the target, so a warm start loads no compiler.
    for (const auto& compiler : toolchain.compilers) {
      auto binary = disk_.read_binary(key_, *compiler);
      if (binary && suits_driver(*binary)) return std::move(*binary);
    }

    std::vector<std::string> failures;
    std::vector<std::string> refusals;
    for (const auto& compiler : toolchain.compilers) {
      if (auto reason = compiler->why_unsuitable(device_)) {
        refusals.push_back(std::move(*reason));
        continue;
      }
      try {
        return compile_with(*compiler);
      } catch (const Error& error) {
        // This one may lack an instruction that the next one has.
        if (error.kind() != ErrorKind::compile) throw;
        failures.emplace_back(error.what());
      }
    }
    if (!failures.empty()) {
      fail(ErrorKind::compile, "{} doesn't compile for {}: {}", entry_, device_.target.arch, join(failures, "\n"));
    }

    for (Binary& binary : disk_.read_binaries(key_)) {
      if (suits_driver(binary)) return std::move(binary);
    }
    fail(ErrorKind::unsupported, "no compiler for {}: {}", device_.target.arch,
         refusals.empty() ? toolchain.why_none : join(refusals, "; "));
  }

 private:
  bool suits_driver(const Binary& binary) const {
    return device_.driver_version == 0 || binary.least_driver <= device_.driver_version;
  }

  Binary compile_with(const Compiler& compiler) const {
    const auto start = std::chrono::steady_clock::now();
    Binary binary = compiler.compile(text_, device_.target, options_);
    binary.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    binary.compiler = compiler.label();
    binary.hash = hash_text(binary.code);
    log_at(LogLevel::info, "compiled {} for {} with {} in {:.2f} s", entry_, device_.target.arch, binary.compiler,
           binary.seconds);
    disk_.write_binary(key_, compiler, binary);
    return binary;
  }

  const std::string& entry_;
  const DeviceInfo& device_;
  const DiskCache& disk_;
  std::string text_;
  std::vector<std::string> options_;
  std::string key_;
};

}  // namespace

struct Jit::State {
  // Threads that want one binary wait for the first of them; others compile alongside.
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<const Binary> binary;
    std::string compile_error;  // kept, or each bucket of a plan would pay for the same failure
  };

  State(std::filesystem::path folder, CompilerSearch find) : disk(std::move(folder)), search(std::move(find)) {}

  Slot& slot(std::string key) {
    const std::lock_guard lock(mutex);
    return slots[std::move(key)];
  }

  const Toolchain& toolchain(Platform platform) {
    const std::lock_guard lock(mutex);
    const auto [found, is_new] = toolchains.try_emplace(platform);
    try {
      if (is_new) found->second.compilers = search(platform);
    } catch (const Error& error) {
      found->second.why_none = error.what();
    }
    return found->second;
  }

  const DiskCache disk;
  const CompilerSearch search;
  std::mutex mutex;  // of the maps, whose elements never move
  std::map<std::string, Slot> slots;
  std::map<Platform, Toolchain> toolchains;
  std::map<std::string, std::string, std::less<>> notes;
};

Jit::Jit(std::filesystem::path cache_folder, CompilerSearch search)
    : state_(std::make_unique<State>(std::move(cache_folder), std::move(search))) {}

Jit::~Jit() = default;

std::shared_ptr<const Binary> Jit::build(const KernelSource& source, const DeviceInfo& device) {
  State::Slot& slot = state_->slot(memory_key(source, device));
  const std::lock_guard lock(slot.mutex);
  if (slot.binary) return slot.binary;
  if (!slot.compile_error.empty()) throw Error(ErrorKind::compile, slot.compile_error);
  try {
    const Build build(source, device, state_->disk);
    slot.binary = std::make_shared<const Binary>(build.run(state_->toolchain(device.platform)));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::compile) slot.compile_error = error.what();
    throw;
  }
  return slot.binary;
}

std::optional<std::string> Jit::recall(std::string_view key) {
  {
    const std::lock_guard lock(state_->mutex);
    if (const auto found = state_->notes.find(key); found != state_->notes.end()) return found->second;
  }
  return state_->disk.read_note(key);
}

void Jit::remember(std::string_view key, std::string_view text) {
  state_->disk.write_note(key, text);
  const std::lock_guard lock(state_->mutex);
  state_->notes.insert_or_assign(std::string(key), std::string(text));
}

}  // namespace tilewright
