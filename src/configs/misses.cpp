#include "configs/misses.h"

#include <fcntl.h>

#include <mutex>
#include <set>
#include <utility>

#include "support/environment.h"
#include "support/error.h"
#include "support/file_lock.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

bool is_first_mention(const std::string& path, const std::string& line) {
  static std::mutex mutex;
  static std::set<std::pair<std::string, std::string>> recorded;
  const std::lock_guard lock(mutex);
  return recorded.emplace(path, line).second;
}

void append_if_absent(const std::string& path, const std::string& line) {
  // Appends from two machines to one NFS file can overwrite each other. Without O_NONBLOCK, a pipe that nobody reads
  // would stop the engine.
  const FileLock lock(FileDescriptor::open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK),
                      FileLock::Mode::best_effort);
  const std::string earlier = is_file(path) ? read_file(path) : "";
  if (earlier.find('\0') != std::string::npos) {
    fail(ErrorKind::io, "cannot write {}: it is not UTF-8 text", printable(path));
  }
  for (const std::string_view each : split(earlier, '\n')) {
    if (trim(each) == line) return;
  }
  try {
    // An editor may have left the last line open.
    lock.file().write((earlier.empty() || earlier.ends_with('\n') ? "" : "\n") + line + "\n");
  } catch (const Error&) {
    // Half of a line could read as another problem.
    if (is_file(path)) lock.file().truncate(std::ssize(earlier));
    throw;
  }
}

}  // namespace

void record_miss(const std::string& problem_line) {
  const std::optional<std::string> path = environment_variable("TILEWRIGHT_RECORD_MISSES");
  if (!path || !is_first_mention(*path, problem_line)) return;
  try {
    append_if_absent(*path, problem_line);
  } catch (const Error& error) {
    warn_once("misses " + *path, fmt::format("{}; TILEWRIGHT_RECORD_MISSES names that file", error.what()));
  }
}

}  // namespace tilewright
