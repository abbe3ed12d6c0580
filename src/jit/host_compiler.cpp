#include "jit/host_compiler.h"

#include <chrono>

#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/strings.h"
#include "support/subprocess.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

using Words = std::vector<std::string>;

// What the two families spell differently. Frames are limited to half of a thread's stack (emu_hooks.h).
Words family_options(bool is_clang) {
  if (!is_clang) return {"--param=tsan-instrument-func-entry-exit=0", "-Werror=frame-larger-than=131072"};
  Words options{"-fno-sanitize-link-runtime", "-Wframe-larger-than=131072", "-Werror=frame-larger-than"};
  // A call that is merged with another loses its source line.
  for (const char* option : {"-tsan-instrument-func-entry-exit=0", "-tsan-instrument-read-before-write",
                             "-enable-tail-merge=false", "-simplifycfg-sink-common=false"}) {
    options.insert(options.end(), {"-mllvm", option});
  }
  return options;
}

class HostCompiler final : public Compiler {
 public:
  explicit HostCompiler(fs::path program) : program_(std::move(program)) {
    const ScratchFolder folder;
    const ProgramResult result = run_program(program_, {"-x", "c++", "-std=c++20", "-E", "-dM", "-"}, folder.path());
    if (!result.failure.empty()) {
      fail(ErrorKind::unsupported, "{} is not a C++20 compiler ({}): {}", printable(program_.string()), result.failure,
           in_quotes(trim(result.output)));
    }
    macros_ = result.output;
    is_clang_ = !macro("__clang__").empty();
    const int64_t major = parse_integer(macro(is_clang_ ? "__clang_major__" : "__GNUC__")).value_or(0);
    if (major < (is_clang_ ? 14 : 11)) {
      fail(ErrorKind::unsupported, "{} is neither g++ 11 or later nor clang++ 14 or later",
           printable(program_.string()));
    }
  }

  std::string label() const override {
    if (is_clang_) return fmt::format("clang++ {}.{}", macro("__clang_major__"), macro("__clang_minor__"));
    return fmt::format("g++ {}.{}", macro("__GNUC__"), macro("__GNUC_MINOR__"));
  }

  // The predefined macros hold the full version and the host's architecture.
  std::string identity() const override { return hash_text(macros_ + join(family_options(is_clang_), " ")); }

  std::string location() const override { return program_.string(); }

  std::optional<std::string> why_unsuitable(const DeviceInfo& device) const override {
    if (device.platform == Platform::emu) return std::nullopt;
    return fmt::format("{} builds kernels only for emu", label());
  }

  Binary compile(const std::string& translation_unit, const Target& target, const Words& options) const override {
    const auto start = std::chrono::steady_clock::now();
    const ScratchFolder folder;
    folder.write("kernel.cpp", translation_unit);
    Words arguments = options;
    for (std::string& option : family_options(is_clang_)) arguments.push_back(std::move(option));
    // Without the map, the folder's random name would make each build of one source differ.
    arguments.insert(arguments.end(), {fmt::format("-fdebug-prefix-map={}=.", folder.path().string()), "kernel.cpp",
                                       "-lgcc", "-o", "kernel.so"});
    const ProgramResult result = run_program(program_, arguments, folder.path());
    if (!result.failure.empty()) {
      fail(ErrorKind::compile, "{} failed for emu:{} ({}):\n{}", label(), target.arch, result.failure,
           trim(result.output));
    }
    return {.code = read_file(folder.path() / "kernel.so"),
            .compiler = label(),
            .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
  }

 private:
  std::string_view macro(std::string_view name) const {
    const std::string definition = fmt::format("#define {} ", name);
    for (const std::string_view line : split(macros_, '\n')) {
      if (line.starts_with(definition)) return line.substr(definition.size());
    }
    return {};
  }

  fs::path program_;
  std::string macros_;
  bool is_clang_ = false;
};

}  // namespace

std::unique_ptr<Compiler> find_host_compiler() {
  if (const auto name = environment_variable("TILEWRIGHT_CXX")) {
    if (const auto program = find_program(*name)) return std::make_unique<HostCompiler>(*program);
    fail(ErrorKind::unsupported, "TILEWRIGHT_CXX is {}, which is not a program", in_quotes(*name));
  }
  Words reasons;
  for (const char* name : {"c++", "g++", "clang++"}) {
    try {
      if (const auto program = find_program(name)) return std::make_unique<HostCompiler>(*program);
      reasons.push_back(fmt::format("{} is not on PATH", name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      reasons.emplace_back(error.what());
    }
  }
  fail(ErrorKind::unsupported, "emu needs a C++ compiler, but {}; install one, or name it in TILEWRIGHT_CXX",
       join(reasons, ", and "));
}

std::vector<std::string> host_compiler_options() {
  return {// At -O1 neither compiler merges or vectorises accesses, so they stay as the source wrote them.
          "-std=c++20", "-O1", "-pipe", "-ffp-contract=off", "-fno-strict-aliasing",
          // See templates/arch/emu/instrumentation.h.
          "-fsanitize=thread,bounds,integer-divide-by-zero",
          // Reports find source lines from return addresses.
          "-gdwarf-4", "-g1", "-fno-optimize-sibling-calls",
          // As on a GPU, there is no library to call.
          "-ffreestanding", "-nostdinc", "-nostdlib", "-fno-exceptions", "-fno-rtti", "-fno-stack-protector", "-shared",
          "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs"};
}

}  // namespace tilewright
