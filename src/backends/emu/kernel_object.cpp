#include "backends/emu/kernel_object.h"

#include <dlfcn.h>

#include <atomic>

#include "support/error.h"
#include "support/strings.h"
#include "support/subprocess.h"

namespace tilewright::emu {
namespace {

// From "./templates/gemm/matrix/kernel.h:80 (discriminator 2)".
std::string_view file_and_line(std::string_view text) {
  while (text.starts_with("./")) text.remove_prefix(2);
  return text.substr(0, text.find(" ("));
}

}  // namespace

void KernelObject::Closer::operator()(void* library) const { dlclose(library); }

KernelObject::KernelObject(std::string_view code, std::string_view entry, const tw::emu::Hooks& hooks)
    : code_(code), name_(entry) {
  // Given a path that it has seen, dlopen returns the old library.
  static std::atomic<uint64_t> serial;
  const ScratchFolder folder;
  library_.reset(dlopen(folder.write(fmt::format("{}.so", serial++), code).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!library_) fail(ErrorKind::device, "emu: cannot load kernel {}: {}", name_, dlerror());
  kernel_ = static_cast<const tw::emu::Kernel*>(dlsym(library_.get(), name_.c_str()));
  if (kernel_ == nullptr) fail(ErrorKind::device, "emu: the binary has no kernel {}", name_);
  if (kernel_->hooks_bytes != sizeof hooks) {
    fail(ErrorKind::device, "emu: kernel {} was built for another version of the emulator", name_);
  }
  *kernel_->hooks = hooks;
}

std::string KernelObject::trace(Site site) const {
  const std::vector<std::string>& lines = source_lines(site);
  if (lines.empty()) return fmt::format("{}+{} (addr2line is missing or finds no source line)", name_, offset_of(site));
  return join(lines, "\n    from ");
}

bool KernelObject::same_source(Site a, Site b) const {
  const std::vector<std::string>& first = source_lines(a);
  const std::vector<std::string>& second = source_lines(b);
  return first.empty() || second.empty() || first == second;
}

// Less one, since a return address may already belong to the next line.
std::string KernelObject::offset_of(Site site) const {
  return fmt::format("{:#x}", static_cast<const char*>(site) - kernel_->image_begin - 1);
}

const std::vector<std::string>& KernelObject::source_lines(Site site) const {
  const std::lock_guard lock(mutex_);
  const auto found = source_lines_.find(site);
  return (found != source_lines_.end() ? found : source_lines_.emplace(site, ask_addr2line(site)).first)->second;
}

std::vector<std::string> KernelObject::ask_addr2line(Site site) const {
  auto program = find_program("addr2line");
  if (!program) program = find_program("llvm-addr2line");
  if (!program) return {};
  const ScratchFolder folder;
  const ProgramResult result =
      run_program(*program, {"-i", "-e", folder.write("kernel.so", code_), offset_of(site)}, folder.path());
  if (!result.failure.empty()) return {};

  std::vector<std::string> lines;
  for (const std::string_view text : split(trim(result.output), '\n')) {
    const std::string_view line = file_and_line(text);
    if (line.starts_with("templates/arch/emu/")) continue;
    // The compiler gives code that it has merged no line.
    if (parse_integer(split(line, ':').back()).value_or(0) == 0) return {};
    lines.emplace_back(line);
  }
  return lines;
}

}  // namespace tilewright::emu
