#include "configs/misses.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "core/environment.h"
#include "core/log.h"
#include "core/strings.h"

namespace tilewright {
namespace {

bool is_first_mention(const std::string& path, const std::string& line) {
  static std::mutex mutex;
  static std::set<std::pair<std::string, std::string>> recorded;
  const std::lock_guard lock(mutex);
  return recorded.emplace(path, line).second;
}

// Returns errno, or zero. One write to a file that is open for appending can't interleave with another's.
int append(const std::string& path, const std::string& text) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return errno;
  const ssize_t written = write(descriptor, text.data(), text.size());
  const int cause = written < 0 ? errno : written < std::ssize(text) ? ENOSPC : 0;
  close(descriptor);
  return cause;
}

}  // namespace

void record_miss(const std::string& problem_line) {
  const std::optional<std::string> path = environment_variable("TILEWRIGHT_RECORD_MISSES");
  if (!path || !is_first_mention(*path, problem_line)) return;
  if (const int cause = append(*path, problem_line + "\n")) {
    warn_once("misses " + *path, fmt::format("cannot write {}, which TILEWRIGHT_RECORD_MISSES names: {}",
                                             printable(*path), std::generic_category().message(cause)));
  }
}

}  // namespace tilewright
