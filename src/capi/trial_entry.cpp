// libtilewright is its own trial process: the dynamic loader runs the library's file as a program. So there is no
// second file to install or to find, wherever the library is copied.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>
#include <span>

#include "plan/trial/trial_process.h"
#include "plan/trial/trial_service.h"
#include "support/log.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker defines it.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[];

namespace tilewright {
namespace {

std::string file_that_holds(const void* address) {
  Dl_info object{};
  std::error_code no_working_folder;
  return dladdr(address, &object) != 0 ? std::filesystem::absolute(object.dli_fname, no_working_folder) : "";
}

// While the library loads, since its path may be relative to a folder that the process leaves later.
__attribute__((constructor)) void name_own_file_as_trial_process() {
  TrialProcess::set_command(
      {file_that_holds(reinterpret_cast<void*>(_r_debug.r_ldbase)), file_that_holds(__ehdr_start)});
}

// The loader has run those of the libraries that this one needs, but leaves a program's own to its start-up code.
void run_constructors() {
  using Constructor = void (*)();
  const Constructor* first = nullptr;
  size_t count = 0;
  for (const ElfW(Dyn)* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_INIT_ARRAY) first = reinterpret_cast<const Constructor*>(__ehdr_start + entry->d_un.d_ptr);
    if (entry->d_tag == DT_INIT_ARRAYSZ) count = entry->d_un.d_val / sizeof(Constructor);
  }
  for (const Constructor constructor : std::span(first, count)) constructor();
}

}  // namespace

// The entry point. On x86-64 it gets a stack that no call has aligned.
#ifdef __x86_64__
#define TW_ALIGNS_STACK __attribute__((force_align_arg_pointer))
#else
#define TW_ALIGNS_STACK
#endif
extern "C" TW_ALIGNS_STACK __attribute__((used)) void tilewright_trial_entry() {
  run_constructors();
  try {
    serve_trials();
  } catch (const std::exception& error) {
    write_to_stderr(LogLevel::error, error.what());
  }
  _exit(2);
}

}  // namespace tilewright
