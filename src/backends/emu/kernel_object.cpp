#include "backends/emu/kernel_object.h"

#include <dlfcn.h>

#include <atomic>

#include "core/error.h"
#include "core/strings.h"
#include "core/subprocess.h"

namespace tilewright::emu {
namespace {

// From "./templates/gemm/matrix.h:80 (discriminator 2)".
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

std::vector<std::string> KernelObject::source_lines(Site site) const {
  // A return address may already belong to the next line.
  const std::string offset = fmt::format("{:#x}", static_cast<const char*>(site) - kernel_->image_begin - 1);
  auto program = find_program("addr2line");
  if (!program) program = find_program("llvm-addr2line");
  if (!program) return {fmt::format("{}+{} (install addr2line to see source lines)", name_, offset)};

  const ScratchFolder folder;
  const ProgramResult result = run_program(*program, {"-i", "-e", folder.write("kernel.so", code_), offset}, "/");
  std::vector<std::string> lines;
  for (const std::string_view text : split(trim(result.output), '\n')) {
    const std::string_view line = file_and_line(text);
    if (!line.starts_with("templates/primitives/emu") && !line.starts_with("??")) lines.emplace_back(line);
  }
  if (!result.failure.empty() || lines.empty()) return {fmt::format("{}+{}", name_, offset)};
  return lines;
}

}  // namespace tilewright::emu
